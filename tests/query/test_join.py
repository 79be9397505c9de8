"""Each run counts once, whichever of Slurm and the store knows it. Slurm's rows are given here."""

import os

import pytest

from gpu_metrics.base.errors import Failure
from gpu_metrics.model.token import format_token
from gpu_metrics.query.rollup import Selection, runs
from gpu_metrics.query.show import find_job_or_array, find_one
from gpu_metrics.schedulers.slurm import bookings
from gpu_metrics.store.ledger import Ledger, LedgerFile
from gpu_metrics.store.open_runs import OpenRun
from tests.query.rows import at, row
from tests.scenes import HOUR, JULY_1, gpu, outcome_of

INSTANCE = "flux-n0-0123abcd"
FLUX_JOB = str(1 << 33)


def listed(stores, *fields):
    rows = runs(stores.settings, Selection([os.getuid()], JULY_1 - HOUR)).rows
    rows.sort(key=lambda row: (row["start"], row["raw_id"]))
    return [tuple(row[field] for field in fields) for row in rows]


def test_each_run_of_a_requeued_job_meets_its_own_row(stores, accounting):
    accounting += [row("5", 0, 1, state="REQUEUED"), row("5", 1, 3, state="FAILED")]
    stores.finished("slurm", "c", "5", util_pct=10, start=at(0))
    stores.finished("slurm", "c", "5", util_pct=90, start=at(1), restart=1)
    assert listed(stores, "state", "gpu_hours", "util_mean_pct") == [
        ("REQUEUED", 1, 10),
        ("FAILED", 2, 90),
    ]


def test_an_unfinished_restart_meets_the_row_that_it_began_in(stores, accounting):
    accounting += [row("5", 0, 1, state="REQUEUED"), row("5", 1, 2, state="FAILED")]
    stores.unfinished("slurm", "c", "5", start=at(1) + 2, restart=1)
    assert listed(stores, "state", "source") == [("REQUEUED", "scheduler"), ("FAILED", "parts")]


def test_a_reused_id_does_not_lend_the_older_jobs_figures_to_the_newer(stores, accounting):
    accounting.append(row("5", 1, 2))
    stores.finished("slurm", "c", "5", util_pct=10, start=at(0))
    assert listed(stores, "source", "util_mean_pct") == [("parts", 10), ("scheduler", None)]


def test_a_running_job_is_not_hidden_by_an_older_one_with_its_id(stores):
    stores.finished("slurm", "c", "5", util_pct=10, start=at(0))
    stores.unfinished("slurm", "c", "5", util_pct=90, start=at(2))
    assert listed(stores, "util_mean_pct") == [(10,), (90,)]
    assert find_one(stores.settings, "5").summary["totals"]["util_mean_pct"] == 90


@pytest.mark.parametrize("stored_submit", [at(0) - 60, at(1), None])
def test_a_resized_job_is_one_run_with_the_hours_of_its_pieces(stores, accounting, stored_submit):
    accounting.append(row("5", 0, 1, gpus=4, state="RESIZING", submit=at(0) - 60))
    accounting.append(row("5", 0, 3, gpus=1, submit=at(1)))
    stores.finished("slurm", "c", "5", start=at(0), held_s=3 * HOUR, submit=stored_submit)
    assert listed(stores, "source", "state", "gpu_hours") == [("parts", "COMPLETED", 4 * 1 + 1 * 2)]


@pytest.mark.parametrize("state", ["COMPLETED", "RUNNING"])
def test_a_resized_job_whose_first_row_never_ended_is_one_run(stores, accounting, state):
    stores.finished("slurm", "c", "4", start=at(-0.5))
    accounting.append(row("5", 0, gpus=2, state=state))
    accounting.append(row("5", 2, 3, gpus=1))
    assert listed(stores, "state", "gpu_hours")[1:] == [("COMPLETED", 2 * 2 + 1 * 1)]


@pytest.mark.parametrize("facts", [{"submit": at(1.5)}, {"name": "other"}], ids=["requeue", "id"])
def test_a_row_that_never_ended_is_not_joined_to_another_run(stores, accounting, facts):
    stores.finished("slurm", "c", "4", start=at(-0.5))
    accounting.append(row("5", 0, state="RUNNING"))
    accounting.append(row("5", 2, 3, **facts))
    assert sorted(listed(stores, "state")[1:]) == [("COMPLETED",), ("RUNNING",)]


def test_a_run_that_only_its_token_tells_of_has_the_tokens_figures(stores, accounting):
    stores.finished("slurm", "c", "4", start=at(-0.5))
    accounting.append(row("5", 0, 1, token=format_token(outcome_of([gpu((HOUR, 37))]).summary)))
    assert listed(stores, "raw_id", "source", "util_mean_pct")[1:] == [("5", "record", 37)]
    assert find_one(stores.settings, "5").summary["totals"]["util_mean_pct"] == 37


def test_a_token_from_an_earlier_run_does_not_hide_a_running_jobs_figures(stores, accounting):
    accounting.append(row("5", 0, token=format_token(outcome_of([gpu((HOUR, 37))]).summary)))
    stores.unfinished("slurm", "c", "5", util_pct=90)
    assert listed(stores, "source", "util_mean_pct") == [("parts", 90)]


def test_running_jobs_are_those_that_the_controller_names(stores, monkeypatch):
    monkeypatch.setattr(bookings, "ask_controller", lambda *_: [row("5", 0), row("6", 0)])
    stores.unfinished("slurm", "c", "5", util_pct=90)
    stores.unfinished("slurm", "c", "4", util_pct=10)
    rows = runs(stores.settings, Selection([os.getuid()], running=True)).rows
    assert {row["id"]: row["util_mean_pct"] for row in rows} == {"5": 90, "6": None}


def test_a_job_without_gpus_is_left_out(stores, accounting):
    stores.finished("slurm", "c", "4")
    accounting.append(row("5", 0, 1, gpus=0))
    assert listed(stores, "raw_id") == [("4",)]


def test_an_array_has_its_finished_unfinished_and_unmeasured_tasks_once_each(stores, accounting):
    tasks = {"11": "10_0", "12": "10_1", "10": "10_2"}
    accounting += [row(raw, 0, 1, array_id="10", display_id=name) for raw, name in tasks.items()]
    stores.finished("slurm", "c", "11", array_id="10", display_id="10_0")
    stores.unfinished("slurm", "c", "12")
    array = find_job_or_array(stores.settings, "10").array.summary
    sources = {task["id"]: task["source"] for task in array["tasks"]}
    assert sources == {"10_0": "parts", "10_1": "parts", "10_2": "scheduler"}
    assert array["totals"]["gpu_hours"] == 3


def test_an_array_leaves_out_the_tasks_of_an_older_one_with_its_id(stores):
    stores.finished("slurm", "c", "12", array_id="10", display_id="10_1", start=at(0))
    stores.finished("slurm", "c", "11", array_id="10", display_id="10_0", start=at(48))
    array = find_job_or_array(stores.settings, "10").array.summary
    assert [task["id"] for task in array["tasks"]] == ["10_0"]


def owe_a_duty(stores):
    open_run = OpenRun(stores.folder("c"), "5", 0)
    open_run.prepare()
    LedgerFile(open_run).write(Ledger())


def leave_a_part(stores):
    stores.unfinished("slurm", "c", "5", util_pct=99, held_s=60)


@pytest.mark.parametrize("keep_open", [owe_a_duty, leave_a_part])
def test_a_finished_run_that_still_has_its_open_folder_counts_once(stores, accounting, keep_open):
    accounting.append(row("5", 0, 1))
    stores.finished("slurm", "c", "5", util_pct=10)
    keep_open(stores)
    assert listed(stores, "source", "util_mean_pct") == [("parts", 10)]
    assert find_one(stores.settings, "5").summary["final"]


@pytest.mark.parametrize("own_copy", ["finished", "unfinished"])
def test_a_flux_job_in_both_stores_is_listed_by_the_sites_copy(stores, own_copy):
    getattr(stores, own_copy)("flux", INSTANCE, FLUX_JOB, personal=True, state=None)
    stores.finished("flux", INSTANCE, FLUX_JOB, state="TIMEOUT")
    assert listed(stores, "state") == [("TIMEOUT",)]
    assert find_one(stores.settings, FLUX_JOB).summary["final"]


def test_an_id_that_two_flux_instances_had_needs_the_instance(stores):
    stores.finished("flux", INSTANCE, FLUX_JOB, personal=True, util_pct=10)
    stores.finished("flux", "flux-n1-0123abcd", FLUX_JOB, personal=True, util_pct=90)
    with pytest.raises(Failure, match=f"several Flux instances .* give {INSTANCE}/f"):
        find_one(stores.settings, FLUX_JOB)
    summary = find_one(stores.settings, f"{INSTANCE}/{FLUX_JOB}").summary
    assert summary["totals"]["util_mean_pct"] == 10
