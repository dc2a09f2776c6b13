"""Opens a page in the system's Chromium."""

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def opened(path):
    """Fails if the page logs an error, opens a dialog or asks for anything but itself."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium: apt-get install chromium")
    from playwright.sync_api import sync_playwright

    faults, own = [], ("data:", "blob:", path.as_uri())
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-3d-apis"])
        page = browser.new_page(offline=True)
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        yield page
    assert not faults


def pixels(canvas):
    """Once the browser has drawn what it was asked to."""
    return canvas.evaluate(
        """async (canvas) => {
            for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
            return canvas.toDataURL();
        }"""
    )


def drag(canvas):
    canvas.drag_to(canvas, source_position={"x": 50, "y": 50}, target_position={"x": 150, "y": 80})
