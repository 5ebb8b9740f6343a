import pytest

from tests import needs


@pytest.fixture(scope="module")
def browser():
    # Not for the whole session: while Playwright is open, no other event loop can run.
    chromium = needs.program("chromium")
    with needs.module("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.fixture
def tab(browser):
    tab = browser.new_page()
    yield tab
    tab.close()
