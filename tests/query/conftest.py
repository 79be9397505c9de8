import os

import pytest

from gpu_metrics.base.files import to_json
from gpu_metrics.config.settings import Settings, personal_store
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.query.cluster import choose_cluster
from gpu_metrics.schedulers.slurm import bookings, inquiry
from gpu_metrics.store.archive import archive
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.open_runs import CHECKPOINT, OpenRun
from tests.scenes import HOUR, gpu, run_of


class Stores:
    """The site's store and the caller's own, with runs of one GPU put in by hand."""

    def __init__(self, root):
        root.mkdir()
        self.settings = Settings(store=root)

    def finished(self, scheduler, cluster, raw_id, *, personal=False, **details):
        return self.keep(*_run(scheduler, cluster, raw_id, **details), personal=personal)

    def keep(self, parts, facts, *, personal=False, **changes):
        """The keywords replace fields of the summary."""
        for part in parts:
            part["job"]["uid"] = os.getuid()
        summary, parts = summarize(parts, facts, self.settings, final=True)
        folder = self.folder(summary["job"]["cluster"], personal=personal)
        return archive(folder, summary | changes, parts, facts, "")

    def unfinished(self, scheduler, cluster, raw_id, *, personal=False, restart=0, **details):
        (part,), _ = _run(scheduler, cluster, raw_id, restart=restart, final=False, **details)
        open_run = OpenRun(self.folder(cluster, personal=personal), raw_id, restart)
        open_run.put(part["node"], CHECKPOINT, to_json(part))

    def folder(self, cluster, *, personal=False):
        store = personal_store() if personal else self.settings.store_for_reading()
        return UserFolder(store, cluster, os.getuid())


def _run(scheduler, cluster, raw_id, *, restart=0, held_s=HOUR, util_pct=50, **facts):
    job = {"scheduler": scheduler, "cluster": cluster, "id": raw_id, "restart": restart}
    return run_of([gpu((held_s, util_pct))], job=job | {"uid": os.getuid()}, **facts)


@pytest.fixture
def stores(tmp_path, environ, monkeypatch):
    """On a host with no scheduler, both in this process and for `gpu_metrics`."""
    environ["PATH"] = str(tmp_path / "bin")
    for name in ("XDG_STATE_HOME", "SLURM_CLUSTERS", "SLURM_CLUSTER_NAME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    yield Stores(tmp_path / "store")
    choose_cluster()


@pytest.fixture
def accounting(monkeypatch):
    """The rows that sacct has. The controller has forgotten them all."""
    rows = []

    def rows_of(job_id):
        return [
            row for row in rows if job_id in (row.raw_id, row.facts.display_id, row.facts.array_id)
        ]

    monkeypatch.setattr(bookings, "ask_accounting", lambda *_, **__: rows)
    monkeypatch.setattr(bookings, "ask_controller", lambda *_: [])
    monkeypatch.setattr(bookings, "accounting_rows", rows_of)
    monkeypatch.setattr(inquiry, "accounting_rows", rows_of)
    monkeypatch.setattr(inquiry, "controller_rows", lambda _: [])
    return rows
