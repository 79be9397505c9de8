"""The pages through Flask's test client, and through a real server and Chromium.

All of them show `stores`, which the test fills. `edit_settings` changes what the app is told.
"""

import re
import threading

import pytest
import waitress
from playwright.sync_api import sync_playwright

from gpu_metrics.web.app import create_app
from tests.browser import DESKTOP, PROGRAM
from tests.query.conftest import accounting, stores  # noqa: F401

TOKEN = "a-token-for-the-tests"


@pytest.fixture
def edit_settings(stores):  # noqa: F811
    def edit(**changes):
        stores.settings = stores.settings._replace(**changes)

    return edit


@pytest.fixture
def client(stores):  # noqa: F811
    """As behind Open OnDemand: it needs no token. For a prefix, give a request `base_url`."""
    return create_app(lambda: stores.settings).test_client()


def csrf_of(response):
    """The hidden field of the page's form, as part of a POST's `data`."""
    return {"csrf": re.search(r'name="csrf" value="([^"]+)"', response.text)[1]}


@pytest.fixture
def server(stores):  # noqa: F811
    """The address of waitress in a thread of this process, with no slash at its end."""
    app = create_app(lambda: stores.settings, token=TOKEN)
    running = waitress.create_server(app, host="127.0.0.1", port=0)
    thread = threading.Thread(target=running.run, daemon=True)
    thread.start()
    yield f"http://127.0.0.1:{running.effective_port}"
    running.task_dispatcher.shutdown()
    # Its loop ends when it has no sockets left.
    running.trigger.pull_trigger(lambda: waitress.wasyncore.close_all(running._map))
    thread.join()


@pytest.fixture(scope="module")
def browser():
    if not PROGRAM:
        pytest.skip("there is no Chromium")
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"]
        launched = playwright.chromium.launch(executable_path=PROGRAM, args=flags)
        yield launched
        launched.close()


@pytest.fixture
def visit(browser, server):
    """Opens a path with the token. The keywords are a browser context's, such as PHONE's.

    A script's error, a breach of the content security policy or a dialog fails the test.
    """
    contexts, complaints = [], []

    def note(message):
        if "Content Security Policy" in message.text:
            complaints.append(message.text)

    def open_page(path="/", **options):
        contexts.append(browser.new_context(**DESKTOP | options, base_url=server))
        page = contexts[-1].new_page()
        page.on("pageerror", complaints.append)
        page.on("console", note)
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.goto(f"{path}{'&' if '?' in path else '?'}token={TOKEN}")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert complaints == []
