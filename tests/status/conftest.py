import contextlib
import sys

import pytest

from tests.harness.side_packages import install
from tests.harness.system_packages import require_program

PLAYWRIGHT_VERSION = "1.66.1"


@pytest.fixture(scope="module")
def playwright():
    """Playwright's synchronous API. It drives the system's Chromium, and downloads none."""
    require_program("chromium")
    home = install(f"playwright-{PLAYWRIGHT_VERSION}", f"playwright=={PLAYWRIGHT_VERSION}")
    sys.path.append(str(home))
    from playwright import sync_api

    sync_api.expect.set_options(timeout=30_000)
    return sync_api


@pytest.fixture(scope="module")
def expect(playwright):
    return playwright.expect


@pytest.fixture(scope="module")
def browser(playwright):
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=require_program("chromium"))
        with contextlib.closing(chromium):
            yield chromium


@pytest.fixture
def page(browser):
    """A tab, in which no script may fail or break the policy. `page.urls` are what it fetched."""
    with contextlib.closing(browser.new_page(viewport={"width": 1280, "height": 800})) as tab:
        problems = []
        tab.urls = []

        def note(message):
            # Chromium also logs each refused request, which some tests cause.
            if message.type == "error" and not message.text.startswith("Failed to load resource"):
                problems.append(message.text)

        tab.on("console", note)
        tab.on("pageerror", lambda error: problems.append(error.stack))
        tab.on("request", lambda request: tab.urls.append(request.url))
        yield tab
    assert problems == []
