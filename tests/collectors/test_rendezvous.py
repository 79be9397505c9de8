"""sacct_backfill_server, with the backfill's own client and with strangers."""

import math
import socket
from types import SimpleNamespace

import pytest

from gpu_metrics.base.errors import Failure
from gpu_metrics.collectors.rendezvous import Client


@pytest.fixture
def server(start):
    process = start("collect", "sacct_backfill_server", "--nprocs=2", "--port=0")
    host, port = process.stdout.readline().split(":")
    assert host == "127.0.0.1"
    return (host, int(port)), process.stdout.readline().strip()


def client(name, address, key):
    return Client(SimpleNamespace(ticker=SimpleNamespace(sleep=bool)), name, address, key, 0.05)


def test_none_goes_on_while_another_is_missing_or_behind(server):
    a, b = client("a", *server), client("b", *server)
    with pytest.raises(Failure, match="for 1 more to join"):
        a.wait_at(200)
    assert b.wait_at(100)
    with pytest.raises(Failure, match="for b"):
        a.wait_at(200)
    assert (b.wait_at(200), a.wait_at(200)) == (True, True)
    assert a.wait_at(math.inf, for_others=False)
    assert b.wait_at(900)


def test_a_wrong_key_or_an_unsigned_message_counts_for_nothing(server):
    address, key = server
    with pytest.raises(Failure, match="has another key"):
        client("b", address, "0" * 32).wait_at(100)
    for line in (b'x {"client": "b", "at_s": 100}\n', b"\x80\x04K\x01.\n"):
        with socket.create_connection(address) as link, link.makefile("rb") as lines:
            lines.readline()
            link.sendall(line)
            assert lines.readline() == b"refused\n"
    with pytest.raises(Failure, match="for 1 more to join"):
        client("a", address, key).wait_at(100)
