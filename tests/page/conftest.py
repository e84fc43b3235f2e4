import contextlib

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.page.browser import launch
from tests.support.processes import PATIENCE


# Not wider than a module: playwright keeps an event loop running, which would break the asyncio tests after it.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright, contextlib.closing(launch(playwright)) as chromium:
        yield chromium


@pytest.fixture
def visit(browser):
    """Opens an address. The test fails on a dialog, an exception, a request to elsewhere or a console message.

    With `failing`, the browser's own complaints of failed requests are expected.
    """
    faults = []
    with contextlib.ExitStack() as stack:

        def open_page(url, *, failing=False, **options):
            context = stack.enter_context(
                browser.new_context(**{"viewport": {"width": 1400, "height": 900}, **options})
            )
            context.set_default_timeout(PATIENCE * 1000)
            page = context.new_page()
            page.asked = []
            page.on("request", lambda request: page.asked.append(request.url))
            page.on("pageerror", faults.append)
            page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
            page.on("console", lambda said: (failing and "Failed to load" in said.text) or faults.append(said.text))
            stack.callback(lambda: faults.extend(one for one in page.asked if not one.startswith(url.split("?")[0])))
            page.goto(url)
            return page

        yield open_page
    assert not faults
