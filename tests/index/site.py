"""A store and its accounting, which a test changes by hand, and the answers that they give."""

import functools
import os
import shutil
from datetime import datetime, timezone
from unittest import mock

from gpu_metrics.base.files import to_json
from gpu_metrics.config.settings import Settings
from gpu_metrics.query.index import engine, history
from gpu_metrics.query.index.questions import IndexQuestions
from gpu_metrics.query.indexing import update_index
from gpu_metrics.query.rollup import Selection, surveyed
from gpu_metrics.schedulers.slurm import adapter, bookings
from gpu_metrics.schedulers.slurm.client import job_rows
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.store.claim import claimed
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.open_runs import CHECKPOINT, OpenRun
from tests import scenes
from tests.query.rows import at, row
from tests.scenes import HOUR

ALICE, BOB = 2001, 2002
NOW = at(100)
EVERYTHING = Selection()


@functools.cache
def gpu(hours=1, util_pct=50, model="A100", **figures):
    return scenes.gpu((hours * HOUR, util_pct), name=model, **figures)


class Accounting:
    """Answers as sacct does, from `rows`."""

    def __init__(self):
        self.rows = []
        self.is_down = False
        self.rows_told = 0

    def ask(self, *options, **_):
        if self.is_down:
            raise SlurmError("sacct failed")
        given = dict(option.partition("=")[::2] for option in options)
        rows = self.rows
        if "--jobs" in given:
            rows = [each for each in rows if each.raw_id in given["--jobs"].split(",")]
        if "--starttime" in given:
            first, last = (
                datetime.fromisoformat(given[edge]).replace(tzinfo=timezone.utc).timestamp()
                for edge in ("--starttime", "--endtime")
            )
            rows = [r for r in rows if r.facts.start <= last and (r.facts.end or last) >= first]
        self.rows_told += len(rows)
        return list(rows)

    def book(self, raw_id, from_hour, to_hour=None, *, uid=ALICE, nodes="n0", **details):
        """In place of any row that the run had."""
        new = row(raw_id, from_hour, to_hour, uid=uid, **details)
        self.rows = [
            each
            for each in self.rows
            if (each.raw_id, each.facts.submit) != (raw_id, new.facts.submit)
        ]
        self.rows.append(new._replace(user=f"user{uid}", nodes=nodes))

    def install(self, monkeypatch):
        for module in (bookings, job_rows):
            monkeypatch.setattr(module, "ask_accounting", self.ask)
        monkeypatch.setattr(bookings, "ask_controller", lambda *_: [])
        monkeypatch.setattr(bookings, "blind_spots", lambda **_: iter(()))
        monkeypatch.setattr(adapter, "_callers_cluster", lambda: "c")
        monkeypatch.setattr(adapter.Slurm, "is_present", lambda _: True)
        # Each stretch of an empty past costs a commit.
        monkeypatch.setattr(history, "_REACH_S", 0)


class Site:
    def __init__(self, root, **settings):
        root.mkdir()
        self.settings = Settings(store=root, readers="everyone")._replace(**settings)
        self.index = root / "c/.index"

    def folder(self, uid=ALICE, cluster="c"):
        return UserFolder(self.settings.store_spec(), cluster, uid)

    def store(self, raw_id, from_hour=0, *nodes, uid=ALICE, cluster="c", restart=0, **facts):
        """Under a claim, as every release does. The same run again is a revision."""
        parts, facts = _run(raw_id, from_hour, nodes, uid, cluster, restart, **facts)
        open_run = OpenRun(self.folder(uid, cluster), raw_id, restart)
        open_run.prepare()
        with claimed(open_run):
            return scenes.conclude(open_run.user, parts, facts, Settings()).summary

    def start(self, raw_id, from_hour, uid=ALICE, restart=0):
        (part,), _ = _run(raw_id, from_hour, (), uid, "c", restart, final=False)
        OpenRun(self.folder(uid), raw_id, restart).put(part["node"], CHECKPOINT, to_json(part))

    def remove(self, raw_id, uid=ALICE):
        shutil.rmtree(self.folder(uid).path / raw_id, ignore_errors=True)

    def summary_file(self, raw_id, uid=ALICE):
        return next((self.folder(uid).path / raw_id).glob("*/summary.json"))

    def sweep(self, cluster="c"):
        return update_index(self.settings, cluster)

    def answer(self, ask, selection=EVERYTHING):
        """It fails unless the index gave it."""
        with surveyed(self.settings, selection) as survey:
            answer = ask(survey)
            assert isinstance(survey._questions, IndexQuestions)
        return answer

    def plain_answer(self, ask, selection=EVERYTHING):
        without_extra = mock.patch.object(engine, "is_installed", return_value=False)
        with without_extra, surveyed(self.settings, selection) as survey:
            return ask(survey)

    def listed(self, *fields, selection=EVERYTHING):
        rows = self.answer(lambda survey: survey.runs("id").rows, selection)
        return [tuple(row[field] for field in fields) for row in rows]

    def in_files(self, sql):
        """As another program would read them, with nothing but `runs` and `gpus`."""
        import duckdb

        with duckdb.connect() as connection:
            for table in ("runs", "gpus"):
                connection.read_parquet(os.fspath(self.index / table / "*.parquet")).create_view(
                    table
                )
            return connection.sql(sql).fetchall()


def _run(raw_id, from_hour, nodes, uid, cluster, restart, **facts):
    job = {"id": raw_id, "uid": uid, "user": f"user{uid}", "cluster": cluster, "restart": restart}
    job["scheduler"] = "flux" if cluster.startswith("flux-") else "slurm"
    return scenes.run_of(*(nodes or [[gpu()]]), job=job, start=at(from_hour), **facts)
