"""Who gets an answer at all: the Host header must be ours, and the caller must have the token."""

import hmac
import re
from collections.abc import Collection
from urllib.parse import quote

from flask import Response, after_this_request, request

from gpu_metrics.web.peer import peer_uid
from gpu_metrics.web.trouble import Refusal

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_TOKEN_FIELD = b"token="


def check_host(names: Collection[str]) -> None:
    """Or a site could point a name of its own at us. Any port will do: a tunnel has its own."""
    if _split_host(request.headers.get("Host", ""))[0] not in {_split_host(n)[0] for n in names}:
        raise Refusal(
            403,
            "This is not the server's name",
            "These pages are not served under the name in this address.",
            "Use the address that you were given.",
        )


def check_token(token: str) -> Response | None:
    """A browser trades it for a cookie, and is sent on to the same address without it."""
    given = _take_token_from_address()
    cookie_name, cookie = _cookie_for_caller(token)
    has_token = any(hmac.compare_digest(each, token.encode()) for each in given)
    has_cookie = any(
        hmac.compare_digest(each.encode(), cookie.encode())
        for each in request.cookies.getlist(cookie_name)
    )
    if not (has_token or has_cookie):
        raise Refusal(
            403,
            "This address needs its token",
            "Other people can reach this port, so the pages open only with a secret token. "
            "The server makes a new one each time it starts.",
            "Open the whole address that the command printed, with its ?token=… part.",
        )
    if has_token:

        @after_this_request
        def set_cookie(response: Response) -> Response:
            response.set_cookie(cookie_name, cookie, httponly=True, samesite="Lax")
            return response

    # A program has no address bar, and may keep no cookies.
    is_browser = "text/html" in request.headers.get("Accept", "")
    if not (given and is_browser and request.method == "GET"):
        return None
    address = quote(request.script_root + request.path)
    if request.query_string:
        address += "?" + quote(request.query_string, safe="%&=+")
    return Response(status=303, headers={"Location": address})


def _take_token_from_address() -> list[bytes]:
    """So that no view can copy it into a link."""
    fields = request.query_string.split(b"&")
    request.query_string = b"&".join(each for each in fields if not each.startswith(_TOKEN_FIELD))
    request.environ["QUERY_STRING"] = request.query_string.decode("latin-1")
    return [each.removeprefix(_TOKEN_FIELD) for each in fields if each.startswith(_TOKEN_FIELD)]


def _cookie_for_caller(token: str) -> tuple[str, str]:
    """Its name and value.

    A browser sends it to every port of the host, and so perhaps to another user's server. So it
    does not give the token away, and is good only from the uid that it was issued to. Through
    `ssh -L` that is the user's own. Its name has the browser's port, for a second server's sake.
    """
    ports = (int(request.environ.get(name) or 0) for name in ("REMOTE_PORT", "SERVER_PORT"))
    uid = peer_uid(request.remote_addr or "", *ports)
    value = hmac.new(token.encode(), f"cookie of {uid}".encode(), "sha256").hexdigest()
    return f"gpu-metrics-{_split_host(request.headers['Host'])[1]}", value


def _split_host(host: str) -> tuple[str, str]:
    found = re.fullmatch(r"(.*):([0-9]{1,5})", host)
    return (found[1].lower(), found[2]) if found else (host.lower(), "")
