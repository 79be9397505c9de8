"""The server under the exporter and `web` lets go of clients that stall."""

import socket
import time

import pytest

from gpu_metrics.base import wsgi
from tests.cluster import wait_until
from tests.live import stalling


@pytest.fixture
def server(monkeypatch):
    def app(_environ, start_response):
        start_response("200 OK", [])
        return [b"x" * (8 << 20)]

    monkeypatch.setattr(wsgi, "MAX_SILENCE_S", 1)
    listener = socket.create_server(("127.0.0.1", 0))
    running = wsgi.WsgiServer(app, listener, 1024)
    running.port = listener.getsockname()[1]
    running.start()
    yield running
    running.stop()


def test_a_client_that_never_finishes_or_never_reads_is_dropped(server):
    began_s = time.monotonic()
    with stalling.clients(server.port, [b"GET / HTTP/1.1\r\n\r\n", b"GET / HT"]) as (_, silent):
        assert silent.recv(1) == b""
        assert time.monotonic() - began_s >= 1
        wait_until(lambda: not server._server.active_channels, "both to be dropped")
