import pytest

from tests.browser import PROGRAM, chromium


@pytest.fixture(scope="module")
def browser(request):
    if not PROGRAM:
        (pytest.fail if request.config.getoption("--require-cluster") else pytest.skip)(
            "there is no Chromium"
        )
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def page_on(browser):
    """One page for each device, because a new one takes longer than most tests."""
    pages, events = {}, []

    def page_of(device):
        if str(device) not in pages:
            page = pages[str(device)] = browser.new_page(offline=True, **device)
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda happened: events.append(happened))
            page.on("request", lambda sent: sent.is_navigation_request() or events.append(sent))
        return pages[str(device)]

    return page_of, events
