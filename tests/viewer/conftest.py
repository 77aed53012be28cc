import os
import shutil

import pytest

from tests.viewer.browser import ViewerPage
from tests.viewer.fakes import FakeEstimator, write_clip

CHROMIUM = shutil.which("chromium")
OFFLINE_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    """Change to a temporary directory in which `clip/` has six frames."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("solune.estimator.load", FakeEstimator)
    monkeypatch.setattr("solune.jobs.flow.batching.MAX_BATCHED_PIXELS", 0)
    write_clip("clip", 6)


@pytest.fixture(scope="module")
def browser_page():
    if not CHROMIUM and os.environ.get("CI") != "true":
        pytest.skip("needs chromium on PATH")
    assert CHROMIUM, "CI must install chromium"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", *OFFLINE_FLAGS])
        yield browser.new_page()
        browser.close()


@pytest.fixture
def viewer(browser_page):
    """A page object that fails the test if the page raises an error or requests any other resource."""
    errors = []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: message.type == "error" and errors.append(message.text),
        "request": lambda request: request.url.endswith("/view.html") or errors.append(request.url),
    }
    for event, listener in listeners.items():
        browser_page.on(event, listener)
    browser_page.set_viewport_size({"width": 900, "height": 640})
    browser_page.mouse.move(0, 0)
    yield ViewerPage(browser_page)
    for event, listener in listeners.items():
        browser_page.remove_listener(event, listener)
    assert errors == []
    assert browser_page.is_hidden("#failure")
