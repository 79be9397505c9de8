"""Clients that never finish their request, or never read their answer, for a test's own server."""

import resource
import shutil
import socket
from contextlib import ExitStack, contextmanager

from tests.live.tools import PATIENCE_S

# What a service or a shell usually starts with. The hard limit stays.
USUAL_FILE_LIMIT = [shutil.which("prlimit"), "--nofile=1024:"]
UNFINISHED = (
    b"",
    b"GET /metr",
    b"GET /metrics HTTP/1.1\r\nHost: a\r\n",
    b"GET /metrics HTTP/1.1\r\nContent-Length: 100\r\n\r\nx",
)


@contextmanager
def clients(port, requests):
    """Each has sent its request, and has read nothing."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        sockets = [stack.enter_context(socket.socket()) for _ in requests]
        for client, request in zip(sockets, requests, strict=True):
            client.settimeout(PATIENCE_S)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            client.connect(("127.0.0.1", port))
            client.sendall(request)
        yield sockets


def is_waited_for(client):
    """So an answer to another client did not have to wait for this client's time limit."""
    client.setblocking(False)
    try:
        client.recv(1)
    except BlockingIOError:
        return True
    return False
