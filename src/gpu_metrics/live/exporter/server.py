"""Serving /metrics, and following the config file."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.tcp import ThreadedServer
from gpu_metrics.live.exporter.collector import GpuCollector
from gpu_metrics.live.exporter.config import Config, parse

DEFAULT_PORT = 5000


class _ScrapeHandler(MetricsHandler):
    timeout = 30

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            self.registry = cast(_MetricsServer, self.server).registry
            super().do_GET()
        elif path == "/healthz":
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"ok\n")
        else:
            self.send_error(404, "The metrics are at /metrics")


class _MetricsServer(ThreadedServer):
    def __init__(self, host: str, port: int, registry: CollectorRegistry) -> None:
        self.registry, self.port = registry, port
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}/metrics"
        super().__init__(host, port, _ScrapeHandler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A scraper that gives up is no news.
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


class Exporter:
    def __init__(
        self, host: str, port: int | None, file: Path | None, tell: Callable[[str], None]
    ) -> None:
        """A bad config or a port in use shows before the driver is touched."""
        self._host, self._port, self._file, self._tell = host, port, file, tell
        self._content = file.read_bytes() if file else b""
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
            if (content := self._file.read_bytes()) != self._content:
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
            old.shutdown()
            old.server_close()
        self.config = self._collector.config = config
        self._tell_remarks()
        self._tell(f"{self._file} was reloaded; serving {self._server.url}")

    def _port_for(self, config: Config) -> int:
        return self._port or config.port or DEFAULT_PORT

    def _tell_remarks(self) -> None:
        for remark in self.config.remarks:
            self._tell(f"{self._file}: {remark}")
