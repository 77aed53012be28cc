"""The time to open and play a page of 100 frames of 436×1024. This requires chromium on PATH.

python -m benchmarks.view
"""

import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright

from solune.estimator import Estimate
from solune.footage import open_footage
from solune.sample import FRAMES
from solune.viewer.job import DEFAULT_MAX_SIZE, MEGABYTE, write_source
from solune.viewer.sources import FootageSource

HEIGHT, WIDTH, FRAME_COUNT = 436, 1024, 100
FLOW_NOISE = 0.13  # px; brings the page close to its size limit
REPEAT_COUNT = 3
WARMUP_MS = 3000  # excludes the startup of a new tab from the times
OFFLINE_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def write_synthetic_page(directory: Path) -> Path:
    """Write a page to `directory`: a pan over a sample frame, with waves and noise as its flow."""
    image = Image.open(FRAMES[0]).resize((WIDTH + FRAME_COUNT, HEIGHT))
    for number in range(FRAME_COUNT):
        image.crop((number, 0, number + WIDTH, HEIGHT)).save(directory / f"{number}.bmp")
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)

    def make_estimate(first: np.ndarray, second: np.ndarray) -> Estimate:
        waves = np.dstack([np.sin(x / 90 + y / 70 + rng.random()), np.cos(x / 60 - y / 80)])
        flow = 20 * waves + FLOW_NOISE * rng.standard_normal(waves.shape, np.float32)
        return Estimate(flow, occlusion=waves[..., 0] > 0.9, confidence=np.abs(waves[..., 1]))

    source = FootageSource(open_footage(directory), ["synthetic"], [make_estimate])
    path = directory / "view.html"
    selection, notes = write_source(source, path, None, DEFAULT_MAX_SIZE, lambda *counts: None)
    print(f"{len(selection.pairs)} pairs, {path.stat().st_size / MEGABYTE:.1f} MB", *notes)
    return path


def time_action(browser: Browser, name: str, action: Callable[[], object]) -> None:
    """Print the wall time of `action` under `name`, and the total CPU time of the `browser`'s processes."""
    session = browser.new_browser_cdp_session()

    def read_cpu_times() -> dict[int, float]:
        return {info["id"]: info["cpuTime"] for info in session.send("SystemInfo.getProcessInfo")["processInfo"]}

    before, start = read_cpu_times(), time.perf_counter()
    action()
    seconds = time.perf_counter() - start
    cpu_seconds = sum(total - before.get(process, 0) for process, total in read_cpu_times().items())
    print(f"{name}: {seconds:.2f} s, {cpu_seconds:.2f} s of CPU")


def open_page(page: Page, path: Path) -> None:
    page.goto(path.as_uri(), wait_until="commit")
    page.wait_for_selector("body[aria-busy=false]")


def play_pairs(page: Page) -> None:
    page.keyboard.press("Space")
    page.wait_for_function("() => document.getElementById('scrubber').value >= 10", polling=20)
    page.keyboard.press("Space")


def mark_point(page: Page) -> None:
    page.mouse.click(400, 350)
    page.wait_for_selector("#chart .line")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        path = write_synthetic_page(Path(directory))
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", *OFFLINE_FLAGS]
        )
        for _ in range(REPEAT_COUNT):
            page = browser.new_page()
            page.wait_for_timeout(WARMUP_MS)
            time_action(browser, "first image", partial(open_page, page, path))
            time_action(browser, "the rest of the file", page.wait_for_load_state)
            time_action(browser, "playing ten pairs", partial(play_pairs, page))
            time_action(browser, "speed against time", partial(mark_point, page))
            page.close()
