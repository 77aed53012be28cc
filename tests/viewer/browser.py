"""A page object for the viewer in headless Chromium."""

import io
import re
from pathlib import Path

import numpy as np
from PIL import Image

from solune.viewer import write_view
from tests.viewer.fakes import SIZE

RADIUS = 12


class ViewerPage:
    """Operates the Playwright `page` by mouse and keyboard, and reads only what is displayed."""

    def __init__(self, page):
        self.page = page

    def open(self, sources="clip", **options):
        write_view(sources, "view.html", radius=RADIUS, **options)
        self.page.goto(Path("view.html").absolute().as_uri())
        self.wait_until_idle()

    def reload(self):
        self.page.reload()
        self.wait_until_idle()

    def wait_until_idle(self):
        self.page.wait_for_selector("body[aria-busy=false]")

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.wait_until_idle()

    def read_text(self, selector):
        self.wait_until_idle()
        return self.page.inner_text(selector)

    def to_screen(self, x, y, pane=0):
        """Return the screen position of the center of pixel (`x`, `y`), while the whole frame fits in `pane`."""
        box = self.page.locator("#stage canvas").nth(pane).bounding_box()
        scale = min(box["height"] / SIZE[0], box["width"] / SIZE[1])
        return (
            round(box["x"] + box["width"] / 2 + (x + 0.5 - SIZE[1] / 2) * scale),
            round(box["y"] + box["height"] / 2 + (y + 0.5 - SIZE[0] / 2) * scale),
        )

    def mark_point(self, x, y):
        self.page.mouse.click(*self.to_screen(x, y))
        self.wait_until_idle()

    def count_points(self):
        self.wait_until_idle()
        return self.page.locator("#points li").count()

    def download_points(self):
        with self.page.expect_download() as download:
            self.page.click("#save")
        return download.value.path().read_text("utf-8")

    def read_readout(self, mouse_position=None):
        """Return the readout's pixel x and y and its rows by label, after moving to `mouse_position` if it is given."""
        if mouse_position:
            self.page.mouse.move(*mouse_position)
        x, y = map(int, re.findall(r"\d+", self.read_text("#pixel")))
        rows = (line.split("\t") for line in self.read_text("#readout").splitlines())
        return x, y, {label: values for label, *values in rows}

    def take_screenshot(self):
        self.wait_until_idle()
        return np.asarray(Image.open(io.BytesIO(self.page.screenshot())).convert("RGB"), int)
