"""Other people's programs, as independent readers."""

import os
import shutil
import socket
import sys
import urllib.request

import pytest

from tests.cluster import REPOSITORY

# For what must happen. It is spent only when a test fails.
PATIENCE_S = 60
# Keywords for `start`.
LEAPING = {"prefix": [sys.executable], "program": REPOSITORY / "tests/live/leaping.py"}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(name):
    path = f"{REPOSITORY}/.kubernetes/bin:{os.environ['PATH']}:/usr/sbin"
    return shutil.which(name, path=path) or pytest.skip(f"there is no {name}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def fetch(port, path):
    with _DIRECT.open(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE_S) as response:
        return response.read().decode()
