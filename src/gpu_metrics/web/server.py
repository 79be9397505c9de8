"""Serves the pages to one user, on loopback."""

import os
import secrets
import shlex
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from flask import Flask

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.wsgi import WsgiServer
from gpu_metrics.config.settings import user_name
from gpu_metrics.web.app import MAX_BODY_BYTES

# Not `localhost`, which may lead to ::1, where another user is free to listen on the same port.
ADDRESS = "127.0.0.1"


def listen(port: int) -> socket.socket:
    """Port 0 is any that is free."""
    try:
        return socket.create_server((ADDRESS, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise Failure(
            f"cannot listen on port {port}: {reason}; leave out --port to get a free one"
        ) from None


def serve(
    make_app: Callable[..., Flask], listener: socket.socket, show: Callable[[str], None]
) -> None:
    """Until it is interrupted. `make_app` is given the token, and `show` the way to get in."""
    token = secrets.token_hex(24)
    server = WsgiServer(make_app(token=token), listener, MAX_BODY_BYTES)
    show(_directions(listener.getsockname()[1], token))
    server.run()


def _directions(port: int, token: str) -> str:
    login = shlex.quote(f"{user_name(os.getuid())}@{socket.gethostname()}")
    return (
        "Open this address. Keep it to yourself, because its token lets anybody in as you.\n\n"
        f"    http://{ADDRESS}:{port}/?token={token}\n\n"
        "If your browser is on another computer, first run this there, and leave it running:\n\n"
        f"    ssh -N -L {port}:{ADDRESS}:{port} {login}\n\n"
        "Press Ctrl-C to stop."
    )


@contextmanager
def until_stopped() -> Iterator[None]:
    """A kill or a closed terminal then ends it as Ctrl-C does, so that callers can clean up."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        # As under nohup.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
