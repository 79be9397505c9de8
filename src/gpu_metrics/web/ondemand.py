"""The application as Open OnDemand runs it: under Passenger, behind the portal's own login.

Installed apps name `load_application`, so it cannot move.
"""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from urllib.parse import unquote

from gpu_metrics.base.errors import Failure, needing_extra
from gpu_metrics.schedulers import registry

Application = Callable[[dict[str, Any], Any], Iterable[bytes]]


def load_application() -> Application:
    try:
        with needing_extra("web"):
            from gpu_metrics.web.app import create_app
    except Failure as failure:
        # Passenger would show a page that names no cause.
        return partial(_answer_with_line, f"gpu-metrics: {failure}")
    registry.use_installed()
    # The portal sets both. Passenger ends an idle app, so the secret must outlast the process.
    hosts = [name for name in os.environ.get("ALLOWED_HOSTS", "").split(",") if name]
    app = create_app(hosts=hosts, secret=os.environb.get(b"SECRET_KEY_BASE"))
    return partial(_behind_portal, app)


def _behind_portal(app: Application, environ: dict[str, Any], start: Any) -> Iterable[bytes]:
    # Apache ends TLS, and speaks plain HTTP to the user's nginx.
    if environ.get("HTTP_X_FORWARDED_PROTO") == "https":
        environ["wsgi.url_scheme"] = "https"
    # Passenger leaves the path escaped, which WSGI does not allow. A job's id may hold + or ƒ.
    address = environ.get("REQUEST_URI")
    if address:
        path = unquote(address.partition("?")[0], "latin-1")
        environ["PATH_INFO"] = path.removeprefix(environ.get("SCRIPT_NAME", "")) or "/"
    return app(environ, start)


def _answer_with_line(line: str, _environ: dict[str, Any], start: Any) -> Iterable[bytes]:
    start("503 Service Unavailable", [("Content-Type", "text/plain; charset=utf-8")])
    return [os.fsencode(f"{line}\n")]
