"""What one scrape gathers: the GPUs, who is on them, and the exporter's own health."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from gpu_metrics import __version__
from gpu_metrics.base.errors import Failure
from gpu_metrics.live.exporter.config import Config
from gpu_metrics.live.exporter.pods import Container, containers_by_device
from gpu_metrics.live.exporter.series import Families, NodeNow, add_gpus
from gpu_metrics.live.holders import Holders
from gpu_metrics.live.poller import FaultLog, GpuPoller

# However many scrape, the driver is asked no more often.
_FRESH_FOR_S = 0.5


class GpuCollector(Collector):
    def __init__(
        self, config: Config, kubelet: Path | None, tell: Callable[[str], None], *, as_dcgm: bool
    ) -> None:
        self.config, self.is_config_good = config, True
        self._kubelet, self._tell, self._as_dcgm = kubelet, tell, as_dcgm
        self._host = os.environ.get("NODE_NAME") or os.uname().nodename
        self._poller, self._faults = GpuPoller(with_processes=True), FaultLog()
        self._lock = threading.Lock()
        self._problems: dict[str, str | None] = {}
        self._read_node()

    def collect(self) -> list[Metric]:
        with self._lock:
            if time.monotonic() - self._read_s > _FRESH_FOR_S:
                self._read_node()
            config = self.config
            families = Families(config)
            add_gpus(families, self._node, config, as_dcgm=self._as_dcgm)
            self._add_health(families)
        return list(families)

    def _read_node(self) -> None:
        began_s = time.monotonic()
        cards, holders = self._poller.read(), Holders()
        for line in self._faults.news(cards):
            self._tell(line)
        self._note("jobs", holders.problem)
        self._node = NodeNow(self._host, cards, holders, self._containers())
        self._read_s = time.monotonic()
        self._took_s = self._read_s - began_s

    def _containers(self) -> dict[str, list[Container]]:
        if self._kubelet is None:
            return {}
        try:
            containers = containers_by_device(self._kubelet)
        except Failure as failure:
            self._note("pods", str(failure))
            return {}
        self._note("pods", None)
        return containers

    def _note(self, source: str, problem: str | None) -> None:
        if problem and problem != self._problems.get(source):
            self._tell(f"labels of {source} may be missing: {problem}")
        self._problems[source] = problem

    def _add_health(self, families: Families) -> None:
        def add(name: str, text: str, value: float, **labels: str) -> None:
            families.add(f"gpu_metrics_exporter_{name}", text, labels, value)

        add("build_info", "The version is in a label", 1, version=__version__)
        add(
            "config_ok",
            "0 while the config file is bad, and an older one serves",
            self.is_config_good,
        )
        add("read_duration_seconds", "How long the last reading took", self._took_s)
        for source, problem in self._problems.items():
            add("source_up", "1 if a source of labels could be read", not problem, source=source)
