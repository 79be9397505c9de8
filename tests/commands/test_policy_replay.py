"""`policy replay`, on stored runs whose idle times the test chose."""

import csv
import json
import os

import pytest

from gpu_metrics.config.settings import Settings
from gpu_metrics.store.layout import UserFolder
from tests import scenes
from tests.scenes import HOUR, gpu

SINCE = ("--since", "2025-01-01")


@pytest.fixture
def stored(tmp_path, environ):
    environ["PATH"] = str(tmp_path)
    (tmp_path / "store").mkdir()
    user = UserFolder(Settings(store=tmp_path / "store").store_for_reading(), "c", os.getuid())

    def store(job_id, hours, *idle_hours_by_node, is_old=False, partition="p", **facts):
        """Each node has two GPUs, and a list of the times in which both were idle."""
        nodes = [[gpu(*_stretches(hours, idle_hours))] * 2 for idle_hours in idle_hours_by_node]
        job = {"id": str(job_id), "uid": os.getuid(), "partition": partition}
        parts, facts = scenes.run_of(*nodes, job=job, **facts)
        for part, idle_hours in zip(parts, [] if is_old else idle_hours_by_node, strict=False):
            part["idle"] = {
                "spells_s": [[HOUR * start, HOUR * end] for start, end in idle_hours],
                "unlisted_max_s": 0,
                "is_under_way": bool(idle_hours) and idle_hours[-1][1] == hours,
            }
        scenes.conclude(user, parts, facts, Settings())

    return store


def _stretches(hours, idle_hours):
    edges = [0, *(edge for spell in idle_hours for edge in spell), hours]
    lengths_s = [HOUR * (edges[n + 1] - edges[n]) for n in range(len(edges) - 1)]
    return [(length_s, 0 if n % 2 else 90) for n, length_s in enumerate(lengths_s) if length_s]


@pytest.fixture
def replayed(gpu_metrics):
    def replay(windows, *options):
        done = gpu_metrics(
            "policy", "replay", *SINCE, "--cancel-after", windows, "--format", "json", *options
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return replay


def outcomes(window):
    return {job["id"]: (job["freed_gpu_hours"], job["worked_again"]) for job in window["jobs"]}


def test_each_window_has_its_cancels_its_hours_and_the_jobs_that_worked_again(stored, replayed):
    stored(1, 10, [])
    stored(2, 10, [(2, 10)])
    stored(3, 10, [(1, 4)])
    stored(4, 10, [(5, 6.5)])
    two_hours, four_hours = replayed("4h,2h")
    assert outcomes(two_hours) == {"3": (2 * 7, True), "2": (2 * 6, False), "4": (0, True)}
    assert outcomes(four_hours) == {"2": (2 * 4, False), "3": (0, True), "4": (0, True)}
    fields = ("runs", "warned", "cancelled", "worked_again", "freed_gpu_hours", "estimated_runs")
    assert [two_hours[field] for field in fields] == [4, 3, 2, 1, 26, 0]
    assert two_hours["jobs"][0]["cancelled_at"] == "2025-07-01T03:00:00Z"


def test_a_job_is_idle_only_while_all_its_nodes_are_known_to_be(stored, replayed):
    stored(1, 10, [(1, 6)], [(5, 10)])
    stored(2, 10, [(1, 6)], [(3, 10)])
    stored(3, 10, [(1, 10)], silent=1)
    (window,) = replayed("2h", "--warn-after", "90m")
    assert outcomes(window) == {"2": (4 * 5, True)}


def test_the_sites_policy_gives_the_grace_the_signals_wait_and_the_exemptions(
    stored, replayed, tmp_path
):
    (tmp_path / "policy.yaml").write_text(
        "start_grace: 3h\nsignal: USR1\nsignal_wait: 30m\nexempt: {accounts: [ops]}\n"
        "partitions: {debug: {warn_after: none}}\n"
    )
    stored(1, 10, [(0, 10)])
    stored(2, 10, [(0, 10)], account="ops")
    stored(3, 10, [(0, 10)], partition="debug")
    (window,) = replayed("2h")
    assert (window["runs"], outcomes(window)) == (1, {"1": (2 * 4.5, False)})


def test_time_spent_suspended_is_not_idle_time(stored, replayed):
    stored(1, 10, [(2, 5)], suspended_s=2.5 * HOUR)
    assert replayed("2h")[0]["jobs"] == []


def test_an_older_run_is_read_off_its_timelines_and_called_an_estimate(
    stored, replayed, gpu_metrics
):
    stored(1, 10, [(2, 10)], is_old=True)
    stored(2, 10, [(1, 4)], is_old=True)
    (window,) = replayed("2h")
    hours = {job: pytest.approx(hours, abs=0.2) for job, hours in (("1", 12), ("2", 14))}
    assert outcomes(window) == {"1": (hours["1"], False), "2": (hours["2"], True)}
    assert window["estimated_runs"] == 2
    table = gpu_metrics("policy", "replay", *SINCE, "--cancel-after", "2h").stdout
    assert "For 2 jobs this is an estimate" in table


def test_a_jobs_name_stays_text(stored, gpu_metrics):
    stored(1, 10, [(2, 10)], name="=1+1\x1b[2J")
    command = ("policy", "replay", *SINCE, "--cancel-after", "2h")
    assert "\x1b" not in gpu_metrics(*command).stdout
    (row,) = csv.DictReader(gpu_metrics(*command, "--format", "csv").stdout.splitlines())
    assert row["name"].startswith("'=1+1")


@pytest.mark.parametrize("options", [("2h,",), ("2h", "--warn-after", "3h")])
def test_bad_usage_is_one_line(gpu_metrics, options):
    done = gpu_metrics("policy", "replay", "--cancel-after", *options)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
