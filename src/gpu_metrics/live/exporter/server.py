"""Serving /metrics, and following the config file."""

import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.wsgi import WsgiApp, WsgiServer
from gpu_metrics.live.exporter.collector import GpuCollector
from gpu_metrics.live.exporter.config import Config, parse, read_content

DEFAULT_PORT = 5000
# No request needs a body.
_MAX_BODY_BYTES = 4 << 10
_TEXT = [("Content-Type", "text/plain; charset=utf-8")]


def _routes(registry: CollectorRegistry) -> WsgiApp:
    metrics = make_wsgi_app(registry)

    def answer(environ: dict[str, Any], start_response: Any) -> Iterator[bytes]:
        """It gives no length, so waitress closes the connection after one answer.

        Otherwise a client could ask for hundreds at once, read none, and so hold a thread.
        """
        if environ["REQUEST_METHOD"] != "GET":
            start_response("501 Not Implemented", _TEXT)
        elif environ["PATH_INFO"] == "/metrics":
            yield from metrics(environ, start_response)
        elif environ["PATH_INFO"] == "/healthz":
            start_response("200 OK", _TEXT)
            yield b"ok\n"
        else:
            start_response("404 Not Found", _TEXT)
            yield b"The metrics are at /metrics\n"

    return answer


class _MetricsServer(WsgiServer):
    def __init__(self, host: str, port: int, registry: CollectorRegistry) -> None:
        self.port = port
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}/metrics"
        super().__init__(_routes(registry), _listen(host, port), _MAX_BODY_BYTES)


def _listen(host: str, port: int) -> socket.socket:
    """Not by `socket.create_server`, under which `::` would shut out IPv4."""
    try:
        listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
        listener.listen()
    except (OSError, TypeError) as error:  # the latter is for a name that cannot be encoded
        raise Failure(f"cannot listen on {host}, port {port}: {describe(error)}") from None
    return listener


class Exporter:
    def __init__(
        self, host: str, port: int | None, file: Path | None, tell: Callable[[str], None]
    ) -> None:
        """A bad config or a port in use shows before the driver is touched."""
        self._host, self._port, self._file, self._tell = host, port, file, tell
        self._content = read_content(file) if file else b""
        self.config = parse(self._content, file) if file else Config()
        self._problem: str | None = None
        self._registry = CollectorRegistry()
        self._server = _MetricsServer(host, self._port_for(self.config), self._registry)

    def start(self, collector: GpuCollector) -> None:
        self._collector = collector
        ProcessCollector(registry=self._registry)
        self._registry.register(collector)
        self._server.start()
        self._tell_remarks()
        self._tell(f"serving {self._server.url}")

    def follow_config(self) -> None:
        """By content, since Kubernetes swaps a link and an editor may keep the time."""
        if self._file is None:
            return
        problem = None
        try:
            if (content := read_content(self._file)) != self._content:
                self._adopt(parse(content, self._file))
                self._content = content
        except (Failure, OSError) as error:
            problem = describe(error)
            if problem != self._problem:
                self._tell(f"{problem}; the last good config stays")
        self._problem, self._collector.is_config_good = problem, problem is None

    def _adopt(self, config: Config) -> None:
        if (port := self._port_for(config)) != self._server.port:
            old, self._server = self._server, _MetricsServer(self._host, port, self._registry)
            self._server.start()
            old.stop()
        self.config = self._collector.config = config
        self._tell_remarks()
        self._tell(f"{self._file} was reloaded; serving {self._server.url}")

    def _port_for(self, config: Config) -> int:
        return self._port or config.port or DEFAULT_PORT

    def _tell_remarks(self) -> None:
        for remark in self.config.remarks:
            self._tell(f"{self._file}: {remark}")
