"""Who gets an answer, and what a browser is told that a page may do."""

import base64
import hashlib
import os
import re
import socket
import subprocess
import sys

import pytest
from flask import request

from gpu_metrics.web import pages
from gpu_metrics.web.app import create_app
from gpu_metrics.web.peer import peer_uid
from tests.web.conftest import TOKEN, csrf_of

AS_BROWSER = {"Accept": "text/html,*/*"}
NOBODY = 65534
PREFIX = "https://portal.example.org/pun/sys/gpu-metrics"


def with_form(app):
    """A page of the tests' own, which notes each POST that reaches it."""
    app.posts = []
    app.get("/form", endpoint="form")(lambda: f"<form>{pages.csrf_field()}</form>")
    app.post("/form", endpoint="post")(lambda: app.posts.append(1) or "done")
    return app


@pytest.fixture
def app(stores):
    return with_form(create_app(lambda: stores.settings, token=TOKEN))


@pytest.fixture
def portal(stores):
    return with_form(create_app(lambda: stores.settings)).test_client()


@pytest.mark.parametrize("method", ["GET", "HEAD", "OPTIONS", "POST", "PUT", "DELETE", "TRACE"])
def test_without_the_token_every_route_is_refused_alike(app, method):
    paths = [re.sub("<[^>]*>", "1", rule.rule) for rule in app.url_map.iter_rules()]
    paths += ["/nowhere", "/static/base.css", "/favicon.ico", "/jobs//1", "/fleet/"]
    paths += [f"/?token={text}" for text in ("", "wrong", TOKEN[:-1], TOKEN + "x", "%ff", "é")]
    answers = [app.test_client().open(path, method=method) for path in paths]
    assert {answer.status_code for answer in answers} == {403}
    assert len({answer.data for answer in answers}) == 1
    assert not any("Set-Cookie" in answer.headers for answer in answers)


def test_a_stranger_learns_nothing_and_causes_no_reading():
    def load_settings():
        raise AssertionError("the config was read")

    app = create_app(load_settings, token=TOKEN, viewer=pages.Viewer(1, "the-viewer"))
    answer = app.test_client().get("/")
    assert "needs its token" in answer.text
    assert "the-viewer" not in answer.text


def test_a_browser_trades_the_token_for_a_cookie_and_keeps_the_rest_of_the_address(app):
    client = app.test_client()
    answer = client.get(f"/form?a=1&token={TOKEN}&b=x%26y", headers=AS_BROWSER)
    assert (answer.status_code, answer.location) == (303, "/form?a=1&b=x%26y")
    assert TOKEN not in str(answer.headers) + answer.text
    assert {"HttpOnly", "SameSite=Lax"} <= set(answer.headers["Set-Cookie"].split("; "))
    assert client.get(answer.location).status_code == 200


@pytest.mark.parametrize("path", ["//example.org/", "/\\example.org", "/%2Fexample.org"])
def test_the_trade_never_leads_to_another_site(app, path):
    where = {"PATH_INFO": path.replace("%2F", "/"), "QUERY_STRING": f"token={TOKEN}"}
    answer = app.test_client().get("/", headers=AS_BROWSER, environ_overrides=where)
    assert re.match(r"/[^/\\]", answer.location)


def test_a_program_is_answered_at_once_and_no_view_sees_the_token(app):
    app.get("/echo")(lambda: f"{request.url} {request.args.to_dict()}")
    answer = app.test_client().get(f"/echo?token={TOKEN}&a=1")
    assert answer.text == "http://localhost/echo?a=1 {'a': '1'}"


def test_the_cookie_of_an_earlier_server_is_refused(app, stores):
    cookie = app.test_client().get(f"/form?token={TOKEN}").headers["Set-Cookie"].split(";")[0]
    later = create_app(lambda: stores.settings, token="another").test_client(use_cookies=False)
    assert later.get("/", headers={"Cookie": cookie}).status_code == 403


def test_two_servers_can_be_open_through_tunnels_on_other_ports(app, stores):
    other = with_form(create_app(lambda: stores.settings, token="another"))
    names = {
        each.test_client()
        .get(f"/form?token={token}", base_url=f"http://127.0.0.1:{port}")
        .headers["Set-Cookie"]
        .split("=")[0]
        for each, token, port in ((app, TOKEN, 9001), (other, "another", 9002))
    }
    assert len(names) == 2


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9999", 200),
        ("LOCALHOST", 200),
        ("127.0.0.1:1", 200),
        ("[::1]:8080", 200),
        ("example.org", 403),
        ("localhost.example.org:80", 403),
        ("127.0.0.1:80@example.org", 403),
        ("localhost:", 403),
        ("..", 403),
    ],
)
def test_only_loopbacks_names_are_answered_even_with_the_token(app, host, status):
    answer = app.test_client().get(f"/form?token={TOKEN}", environ_overrides={"HTTP_HOST": host})
    assert answer.status_code == status


FETCH = """
import sys, urllib.request, urllib.error
try:
    question = urllib.request.Request(sys.argv[1], headers={"Cookie": input()})
    answer = urllib.request.urlopen(question)
except urllib.error.HTTPError as refusal:
    answer = refusal
print(answer.status, answer.headers.get("Set-Cookie", "").split(";")[0])
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_a_cookie_that_reached_another_users_server_is_no_use_to_him(server):
    def fetch(uid, path, cookie=""):
        command = [os.path.realpath(sys.executable), "-ISc", FETCH, server + path]
        options = {"input": cookie + "\n", "text": True, "user": uid, "cwd": "/", "env": {}}
        return subprocess.check_output(command, **options).split()

    _, cookie = fetch(0, f"/nowhere?token={TOKEN}")
    assert fetch(0, "/nowhere", cookie) == ["404"]
    assert fetch(NOBODY, "/nowhere", cookie) == ["403"]


def test_the_kernel_names_a_connections_user_only_while_it_is_open():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()) as caller:
            ports = caller.getsockname()[1], listener.getsockname()[1]
            assert peer_uid("127.0.0.1", *ports) == os.getuid()
        assert peer_uid("127.0.0.1", *ports) is None


def test_chromium_is_left_with_no_token_in_its_address_referrer_or_scripts(visit, server):
    page = visit("/nowhere?a=1")
    assert page.url == f"{server}/nowhere?a=1"
    assert page.evaluate("document.referrer + document.cookie") == ""
    page.reload()
    assert page.inner_text("h1") == "No such page"


OURS = {
    "Origin": "https://portal.example.org",
    "Referer": f"{PREFIX}/jobs/1",
    "Sec-Fetch-Site": "same-origin",
}


@pytest.mark.parametrize("headers", [OURS, {}])
def test_a_form_of_ours_is_taken(portal, headers):
    data = csrf_of(portal.get("/form", base_url=PREFIX))
    assert portal.post("/form", base_url=PREFIX, data=data, headers=headers).text == "done"


@pytest.mark.parametrize("data", [{}, {"csrf": ""}, {"csrf": "0" * 64}, {"csrf": "é"}])
def test_a_post_without_the_forms_secret_reaches_no_view(portal, data):
    answer = portal.post("/form", base_url=PREFIX, data=data, headers=OURS)
    assert (answer.status_code, portal.application.posts) == (403, [])


@pytest.mark.parametrize(
    "changed",
    [
        {"Origin": "https://example.com"},
        {"Origin": "https://portal.example.org:8443"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Referer": "https://portal.example.org/pun/usr/somebody/app/"},
        {"Referer": f"{PREFIX}-other/"},
    ],
)
def test_a_post_from_elsewhere_is_refused_even_with_the_secret(portal, changed):
    data = csrf_of(portal.get("/form", base_url=PREFIX))
    answer = portal.post("/form", base_url=PREFIX, data=data, headers=OURS | changed)
    assert (answer.status_code, portal.application.posts) == (403, [])


def test_a_huge_post_is_refused_unread(portal):
    assert portal.post("/form", data={"csrf": "x" * 100_000}).status_code == 413


def test_the_policy_allows_the_pages_own_script_and_no_other(portal):
    answer = portal.get("/nowhere")
    (script,) = re.findall("<script>(.*?)</script>", answer.text, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = set(answer.headers["Content-Security-Policy"].split("; "))
    assert {f"script-src 'sha256-{digest}'", "default-src 'none'"} <= policy
    assert {"frame-ancestors 'none'", "base-uri 'none'", "form-action 'self'"} <= policy


def test_a_script_that_got_into_a_page_is_not_allowed(portal):
    meta = """<meta http-equiv="Content-Security-Policy" content="script-src 'sha256-AAAA'">"""
    portal.application.get("/x")(lambda: f"<title>{meta}</title><script>alert(1)</script>")
    assert "script-src 'none'" in portal.get("/x").headers["Content-Security-Policy"]


@pytest.mark.parametrize("path", ["/", f"/form?token={TOKEN}", f"/nowhere?token={TOKEN}"])
def test_no_answer_may_be_kept_sniffed_or_framed(app, path):
    headers = app.test_client().get(path).headers
    names = ("Cache-Control", "X-Content-Type-Options", "X-Frame-Options", "Referrer-Policy")
    assert [headers[name] for name in names] == ["no-store", "nosniff", "DENY", "same-origin"]
