"""A new scheduler is one package and one line of the registry."""

import json

import pytest
from click.testing import CliRunner

from gpu_metrics.cli.jobs import jobs
from gpu_metrics.cli.show import show
from gpu_metrics.schedulers import registry


@pytest.fixture(autouse=True)
def _toy_runs(stores, monkeypatch):
    monkeypatch.setattr(registry, "PACKAGES", {"toy": "tests.query.toy", **registry.PACKAGES})
    stores.finished("toy", "toy-box", "7", display_id="T7", util_pct=70)
    stores.unfinished("toy", "toy-box", "8", util_pct=80)
    stores.finished("slurm", "c", "7", util_pct=20)


def answer(command, *arguments, **variables):
    done = CliRunner().invoke(command, [*arguments, "--format", "json"], env=variables)
    assert done.exception is None
    return json.loads(done.stdout)


@pytest.mark.parametrize(("name", "util_pct"), [("T7", 70), ("T8", 80), ("7", 20)])
def test_show_finds_its_runs_apart_from_slurms(name, util_pct):
    summary = answer(show, name)
    assert (summary["job"]["display_id"], summary["totals"]["util_mean_pct"]) == (name, util_pct)


def test_show_knows_which_of_its_jobs_the_caller_is_in():
    assert answer(show, TOY_JOB="T7", SLURM_JOB_ID="7")["job"]["scheduler"] == "toy"


def test_show_says_where_it_looked_for_a_job_that_is_not_there(stores):
    failure = CliRunner().invoke(show, ["T9"]).exception
    assert str(failure) == f"no report for job T9 in {stores.settings.store}: no run has that id"


def test_jobs_lists_its_runs_beside_slurms():
    rows = answer(jobs, "--since", "2025-01-01", "--sort", "util")
    listed = [(row["scheduler"], row["id"]) for row in rows]
    assert listed == [("slurm", "7"), ("toy", "T7"), ("toy", "T8")]


def test_jobs_lists_one_of_its_clusters():
    rows = answer(jobs, "--since", "2025-01-01", "-M", "toy-box")
    assert {row["id"] for row in rows} == {"T7", "T8"}
