"""Serves a WSGI application with waitress, so that a slow client costs a socket and no thread."""

import logging
import resource
import socket
import threading
from collections.abc import Callable, Iterable
from typing import Any

from waitress import wasyncore
from waitress.server import create_server

WsgiApp = Callable[[Any, Any], Iterable[bytes]]

MAX_CONNECTIONS = 2048
MAX_SILENCE_S = 30
MAX_HEADER_BYTES = 64 << 10
_SPARE_FILES = 256
_THREADS = 8


class WsgiServer:
    def __init__(self, app: WsgiApp, listener: socket.socket, max_body_bytes: int) -> None:
        # It would tell of each request that waits, and of each client that goes away.
        logging.getLogger("waitress").setLevel(logging.ERROR)
        # waitress closes a connection only once it can write to it, so it would keep a client that
        # never reads. The kernel drops those; each connection inherits this from the listener.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, MAX_SILENCE_S * 1000)
        self._sockets: dict[int, Any] = {}
        self._server: Any = create_server(
            app,
            self._sockets,
            sockets=[listener],
            threads=_THREADS,
            ident="gpu-metrics",
            connection_limit=_make_room_for_connections(),
            backlog=MAX_CONNECTIONS,
            channel_timeout=MAX_SILENCE_S,
            cleanup_interval=1,
            max_request_header_size=MAX_HEADER_BYTES,
            max_request_body_size=max_body_bytes,
            # A longer answer waits in a temporary file, and a container may have nowhere for one.
            outbuf_overflow=16 << 20,
            log_socket_errors=False,
        )
        self._is_stopped = False
        self._thread = threading.Thread(target=self.run, daemon=True)

    def run(self) -> None:
        while not self._is_stopped:
            # select() fails on a descriptor above 1,023.
            wasyncore.loop(timeout=1, use_poll=True, map=self._sockets, count=1)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """After `start`. It frees the port, and drops the clients."""
        self._is_stopped = True
        self._server.pull_trigger()
        self._thread.join()
        self._server.task_dispatcher.shutdown()
        wasyncore.close_all(self._sockets)


def _make_room_for_connections() -> int:
    """How many fit. A service or a shell usually starts with a soft limit of 1,024 open files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, min(hard, 2 * MAX_CONNECTIONS))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return min(MAX_CONNECTIONS, max(soft - _SPARE_FILES, soft // 2))
