"""Keeps several clusters' backfills in step: none starts a chunk while another is further back.

The server sends a random line. The client answers with a line of JSON, and gets one back. Each
starts with an HMAC-SHA256 over all that was said before and itself.
"""

import hmac
import json
import math
import os
import socket
import socketserver
import threading
import time
from typing import Any, cast

import click

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.tcp import ThreadedServer
from gpu_metrics.collectors.api import Context, Fatal, log
from gpu_metrics.collectors.times import POSITIVE_DURATION

PORT = 50000
KEY_VARIABLE = "GPU_METRICS_AUTHKEY"
_MAX_LINE_BYTES = 8192
_TIMEOUT_S = 5
_POLL_EVERY_S = 0.25

CLIENT_OPTIONS = (
    click.Option(
        ["--rendezvous-host"],
        help="The host of a sacct_backfill_server, to keep in step with other backfills.",
    ),
    click.Option(
        ["--rendezvous-port"],
        type=click.IntRange(1, 65535),
        default=PORT,
        show_default=True,
        help="That server's port.",
    ),
    click.Option(
        ["--authkey"], envvar=KEY_VARIABLE, help=f"That server's key. ${KEY_VARIABLE} also sets it."
    ),
    click.Option(
        ["--rendezvous-timeout"],
        type=POSITIVE_DURATION,
        default="1m",
        show_default=True,
        help="How long to wait for the others.",
    ),
)


def _signed(key: str, earlier: bytes, body: bytes) -> bytes:
    return hmac.new(os.fsencode(key), earlier + body, "sha256").hexdigest().encode() + b" " + body


def _line(key: str, earlier: bytes, message: dict[str, Any]) -> bytes:
    return _signed(key, earlier, json.dumps(message).encode() + b"\n")


def _message(key: str, earlier: bytes, line: bytes) -> Any:
    """None unless its writer has the key. Nothing else is parsed."""
    body = line.partition(b" ")[2]
    return json.loads(body) if hmac.compare_digest(line, _signed(key, earlier, body)) else None


class _ClientHandler(socketserver.StreamRequestHandler):
    timeout = _TIMEOUT_S

    def handle(self) -> None:
        server, challenge = (
            cast(RendezvousServer, self.server),
            os.urandom(16).hex().encode() + b"\n",
        )
        try:
            self.wfile.write(challenge)
            line = self.rfile.readline(_MAX_LINE_BYTES)
            message = _message(server.key, challenge, line)
            if message is None:
                log.warning(f"{self.client_address[0]} does not have the key")
                self.wfile.write(b"refused\n")
                return
            at_s = math.inf if message["at_s"] is None else float(message["at_s"])
            answer = server.note(str(message["client"]), at_s)
            self.wfile.write(_line(server.key, challenge + line, answer))
        except (OSError, KeyError, TypeError, ValueError) as error:
            log.warning(f"{self.client_address[0]}: {describe(error)}")


class RendezvousServer(ThreadedServer):
    def __init__(self, host: str, port: int, key: str, client_count: int) -> None:
        self.key, self._client_count = key, client_count
        self._at_s: dict[str, float] = {}
        self._lock = threading.Lock()
        super().__init__(host, port, _ClientHandler)

    def note(self, client: str, at_s: float) -> dict[str, Any]:
        """Not a barrier for each chunk: backfills that were cut off resume at different ones."""
        with self._lock:
            if client not in self._at_s:
                log.info(f"{client} has joined")
            self._at_s[client] = at_s
            return {
                "missing": max(self._client_count - len(self._at_s), 0),
                "behind": [name for name, other_s in self._at_s.items() if other_s < at_s][:8],
            }


class Client:
    def __init__(
        self, context: Context, name: str, address: tuple[str, int], key: str, timeout_s: float
    ) -> None:
        self._ticker, self._name, self._address = context.ticker, name, address
        self._key, self._timeout_s = key, timeout_s

    def wait_at(self, at_s: float, *, for_others: bool = True) -> bool:
        """Until all have come this far. False if a signal came first."""
        deadline_s = time.monotonic() + self._timeout_s
        while True:
            answer = self._say({"client": self._name, "at_s": None if math.isinf(at_s) else at_s})
            if not (for_others and (answer["missing"] or answer["behind"])):
                return True
            if time.monotonic() > deadline_s:
                whom = ", ".join(answer["behind"]) or f"{answer['missing']} more to join"
                raise Failure(f"waited {self._timeout_s:g} s for {whom}")
            if not self._ticker.sleep(_POLL_EVERY_S):
                return False

    def _say(self, message: dict[str, Any]) -> Any:
        where = "the rendezvous server at {}, port {}".format(*self._address)
        try:
            with (
                socket.create_connection(self._address, _TIMEOUT_S) as link,
                link.makefile("rb") as lines,
            ):
                challenge = lines.readline(_MAX_LINE_BYTES)
                link.sendall(line := _line(self._key, challenge, message))
                reply = lines.readline(_MAX_LINE_BYTES)
        except OSError as error:
            raise Failure(f"{where}: {describe(error)}") from None
        if not reply:
            raise Failure(f"{where} hung up")
        if (answer := _message(self._key, challenge + line, reply)) is None:
            raise Fatal(f"{where} has another key than --authkey")
        return answer


def client(
    context: Context,
    name: str,
    rendezvous_host: str | None,
    rendezvous_port: int,
    authkey: str | None,
    rendezvous_timeout: float,
) -> Client | None:
    """A dry run must not let the others go ahead."""
    if rendezvous_host is None or context.is_dry_run:
        return None
    if not authkey:
        raise Fatal(f"--rendezvous-host needs --authkey, or {KEY_VARIABLE}")
    return Client(context, name, (rendezvous_host, rendezvous_port), authkey, rendezvous_timeout)
