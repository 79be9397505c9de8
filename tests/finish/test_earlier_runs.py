"""A run is set beside its owner's earlier ones of the same name."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.pipeline import EndedRun, revise
from gpu_metrics.model.revision import revision_of
from gpu_metrics.model.summary import to_rfc3339
from gpu_metrics.store import recent
from gpu_metrics.store.layout import UserFolder
from tests import scenes
from tests.scenes import HOUR, JULY_1, gpu

LOAD = gpu((600, 40))


def earlier_ids(summary):
    return [run["display_id"] for run in summary["earlier_runs"]]


@pytest.fixture
def finish_later(site, clock):
    def finish(**details):
        clock.sleep(HOUR)
        return site.finish_job(**details)

    return finish


def test_the_last_three_runs_are_in_the_store_and_the_report_files(site, finish_later):
    *before, job = [finish_later(util_pct=pct) for pct in (10, 20, 30, 40, 50)]
    runs = site.summary(job)["earlier_runs"]
    assert [(run["display_id"], run["used_pct"]) for run in runs] == [
        (before[3].id, 40),
        (before[2].id, 30),
        (before[1].id, 20),
    ]
    assert site.report(job)["earlier_runs"] == runs


def test_a_run_that_is_merged_again_keeps_its_earlier_runs(site, clock, finish_later):
    first = finish_later()
    clock.sleep(HOUR)
    slow = site.end_job("node3")
    clock.sleep(HOUR)
    job = site.end_job("node[1-2]")
    site.run_finisher(job, "node1")
    site.run_finisher(slow, "node3")
    site.run_finisher(job, "node2")
    assert [earlier_ids(summary) for summary in site.handed(job)] == [[first.id]] * 2


def test_earlier_runs_make_no_new_revision():
    outcome = revise(EndedRun(*scenes.run_of([LOAD])), Settings())
    summary = outcome.summary | {"earlier_runs": [scenes.earlier_run("1")]}
    assert revision_of(summary) == outcome.summary["revision"]


@pytest.mark.parametrize("content", ["{", '{"schema": 1, "series": [7]}'])
def test_a_damaged_list_is_begun_afresh(site, finish_later, content):
    (site.user_folder(finish_later()) / "recent.json").write_text(content)
    second, third = finish_later(), finish_later()
    assert (earlier_ids(site.report(second)), earlier_ids(site.report(third))) == ([], [second.id])
    assert ["recent.json is damaged" in line for line in site.logged] == [True]


def test_a_list_of_a_newer_release_is_left_alone(site, finish_later):
    file = site.user_folder(finish_later()) / "recent.json"
    file.write_text('{"schema": 2}')
    assert site.token(finish_later())["util"] == 40
    assert (file.read_text(), site.unfinished_in_store()) == ('{"schema": 2}', [])


def test_runs_that_are_damaged_or_gone_are_passed_over(site, finish_later):
    sound, damaged, gone = (finish_later() for _ in range(3))
    site.summary_file(damaged).write_text('{"schema": 1, "gpus": [')
    shutil.rmtree(site.user_folder(gone) / gone.id)
    assert (earlier_ids(site.summary(finish_later())), site.logged) == ([sound.id], [])


def test_a_writer_that_was_killed_holds_up_nobody(site, finish_later):
    (site.user_folder(finish_later()) / ".recent-draft").touch()
    second, third = finish_later(), finish_later()
    assert earlier_ids(site.summary(third))[0] == second.id


class Store:
    def __init__(self, root):
        self._root, self._count = root, 0
        self.user = UserFolder(Settings(store=root).store_for_reading(), "c", os.getuid())

    def add(self, display_id, load=LOAD, job=(), **facts):
        """Returns the ids of the runs that it is set beside."""
        self._count += 1
        raw_id = display_id if display_id.isdecimal() else str(1000 + self._count)
        details = {"job": {"id": raw_id, **dict(job)}, "display_id": display_id, **facts}
        details.setdefault("start", JULY_1 + self._count * HOUR)
        self.last = scenes.store(self._root, [load], uid=os.getuid(), **details).summary
        return [run["display_id"] for run in recent.earlier_runs_of(self.user, self.last)]


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.mark.parametrize(
    "facts",
    [{"name": name} for name in ("bash", "/bin/sh", "wrap", "interactive", "python3", None)]
    + [{"interactive": True}, {"name": "jupyterlab"}],
)
def test_a_name_that_says_nothing_joins_no_runs(store, facts):
    assert store.add("1", **facts) == store.add("2", **facts) == []


@pytest.mark.parametrize(
    "facts",
    [
        {"name": "other.sh"},
        {"account": "another project"},
        {"load": gpu((20, 40)), "state": "FAILED"},
        {"load": gpu((600, None))},
        {"start": JULY_1 + 9 * HOUR},
    ],
)
def test_what_is_no_earlier_run_of_the_same_work(store, facts):
    store.add("1")
    store.add("2", **facts)
    assert store.add("3") == ["1"]


def test_a_requeued_job_counts_once_and_never_beside_itself(store):
    store.add("1", state="REQUEUED")
    assert store.add("1", job={"restart": 1}) == []
    assert store.add("2") == ["1"]
    assert recent.earlier_runs_of(store.user, store.last)[0]["state"] == "COMPLETED"


def test_a_task_is_set_beside_the_same_task_of_earlier_arrays(store):
    assert [store.add(f"5_{n}", array_id="5") for n in range(3)] == [[]] * 3
    assert [store.add(f"6_{n}", array_id="6") for n in (2, 7)] == [["5_2"], ["5_0"]]
    assert store.add("7") == ["6_2", "5_0"]


def test_only_counters_that_the_later_run_has_too_are_shown(store):
    rate = {"count": 600, "per_s": 1, "energy_j_per_unit": 200}
    store.add("1")
    (file,) = store.user.path.glob("1/*/summary.json")
    file.write_text(json.dumps(store.last | {"progress": {"samples": rate, "secret": rate}}))
    store.add("2")
    (run,) = recent.earlier_runs_of(store.user, store.last | {"progress": {"samples": rate}})
    assert run["progress"] == {"samples": rate}


def copies_of(summary, names):
    for n, name in enumerate(names):
        job = {"display_id": str(n + 2), "name": name, "start": to_rfc3339(JULY_1 + 9 * HOUR + n)}
        yield summary | {"job": summary["job"] | job}


def listed(store):
    return json.loads((store.user.path / "recent.json").read_text())["series"].values()


def test_the_list_is_one_file_of_bounded_size(store, monkeypatch):
    monkeypatch.setattr(recent, "MOST_SERIES", 5)
    store.add("1")
    for summary in copies_of(store.last, [*"abcdef", *"g" * 20]):
        recent.note_run(store.user, summary)
    assert list(map(len, listed(store))) == [1, 1, 1, 1, 8]
    assert sorted(os.listdir(store.user.path)) == ["1", "recent.json"]


def test_jobs_that_end_together_are_all_noted(store, monkeypatch):
    monkeypatch.setattr(recent, "_TURN_WAIT_S", 25)
    store.add("1")
    with ThreadPoolExecutor(8) as pool:
        summaries = copies_of(store.last, [f"sweep-{n}" for n in range(40)])
        list(pool.map(lambda summary: recent.note_run(store.user, summary), summaries))
    assert len(listed(store)) == 41
