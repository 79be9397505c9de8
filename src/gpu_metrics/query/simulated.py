"""A simulated centre that this process can ask about in place of the real one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base import clock
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.simulation.centre import CLUSTER, DAYS
from gpu_metrics.finish.simulation.store import fill_store
from gpu_metrics.query.cluster import choose_cluster
from gpu_metrics.query.selection import Selection
from gpu_metrics.schedulers import registry


class SimulatedSite(NamedTuple):
    settings: Settings
    recent: Selection  # the second half of its days, which end with yesterday


@contextmanager
def simulated_site(seed: int = 0) -> Iterator[SimulatedSite]:
    """While it lasts, no thread finds a real scheduler, whose jobs would join the simulated."""
    end = datetime.combine(date.fromtimestamp(clock.epoch_s()), time.min)
    recent = Selection(since=(end - timedelta(DAYS // 2)).timestamp(), until=end.timestamp())
    with tempfile.TemporaryDirectory(prefix="gpu-metrics-") as folder:
        settings = fill_store(Path(folder), recent.until, seed)
        real_path, real_cluster = os.environ.get("PATH", os.defpath), registry.chosen_cluster()
        os.environ["PATH"] = folder
        choose_cluster(CLUSTER)
        try:
            yield SimulatedSite(settings, recent)
        finally:
            os.environ["PATH"] = real_path
            choose_cluster(real_cluster)
