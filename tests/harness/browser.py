"""Headless Chromium, for the web UI."""

import contextlib
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from playwright.sync_api import Locator, Page, expect, sync_playwright

from harness import wait_until

expect.set_options(timeout=60_000)


def wait_for_ui_url(read_log: Callable[[], str]) -> str:
    """Returns the URL of the UI, including its token, once `gale` has logged it."""
    return wait_until("the URL of the UI", lambda: re.search(r"the UI is at (\S+)\n", read_log()))[1]


def take_savepoint(page: Page, destination: str | Path) -> Locator:
    """Starts a savepoint on a topology's page. Returns the newest row of its list of savepoints."""
    page.get_by_role("button", name="Take a savepoint").click()
    page.get_by_label("Destination").fill(str(destination))
    page.keyboard.press("Enter")
    return page.get_by_role("region", name="Savepoints").get_by_role("row").nth(1)


@contextlib.contextmanager
def open_page(url: str) -> Iterator[Page]:
    """Opens `url`. Fails on exit after a script error or a Content Security Policy violation."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, errors = browser.new_page(viewport={"width": 1440, "height": 1000}), []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on(
            "console",
            lambda message: errors.append(message.text) if "Security Policy" in message.text else None,
        )
        page.goto(url)
        yield page
        assert not errors
