"""What `show` finds for a name, and what it says where it finds nothing."""

import os

import pytest

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings
from gpu_metrics.query.closing import from_store
from gpu_metrics.query.show import current_job, find_one
from gpu_metrics.schedulers import registry
from gpu_metrics.store.declined import note_declined
from tests.query.rows import at, row


@pytest.mark.parametrize(
    ("text", "scheduler", "job_id"),
    [
        ("1838", "slurm", "1838"),
        ("1838_2.batch", "slurm", "1838_2"),
        ("1838+1", "slurm", "1838+1"),
        ("4294967295", "slurm", "4294967295"),
        ("4294967296", "flux", "4294967296"),
        ("f21", "flux", "58"),
        ("flux-n0-0123abcd/58", "flux", "58"),
        ("run-20250701-000000-1", "standalone", "run-20250701-000000-1"),
    ],
)
def test_a_names_form_tells_its_scheduler(text, scheduler, job_id):
    found, name = registry.parse_name(text)
    assert (found.name, name.id) == (scheduler, job_id)


@pytest.mark.parametrize("text", ["", "../1838", "results/58", "run-../x"])
def test_any_other_text_is_no_job(stores, text):
    with pytest.raises(Failure, match="neither a job id nor a run"):
        find_one(stores.settings, text)


def test_the_current_job_is_the_innermost():
    environ = {}
    assert current_job(environ) is None
    for variable in ("SLURM_JOB_ID", "FLUX_ENCLOSING_ID", "FLUX_JOB_ID", "GPU_METRICS_JOB_ID"):
        environ[variable] = variable.lower()
        assert current_job(environ) == variable.lower()


@pytest.mark.parametrize(("restart", "util_pct"), [(None, 90), (0, 10), (1, 90)])
def test_a_requeued_job_shows_its_last_run_or_the_one_asked_for(stores, restart, util_pct):
    stores.finished("slurm", "c", "5", util_pct=10, start=at(0))
    stores.finished("slurm", "c", "5", util_pct=90, start=at(1), restart=1)
    assert find_one(stores.settings, "5", restart).summary["totals"]["util_mean_pct"] == util_pct


@pytest.mark.parametrize(("name", "reason"), [("5", " in "), ("f21", ": Flux does not restart")])
def test_a_restart_that_never_was_is_refused(stores, name, reason):
    with pytest.raises(Failure, match=f"job {name} has no restart 2{reason}"):
        find_one(stores.settings, name, 2)


def test_a_requeued_run_says_so_if_the_run_after_it_has_no_figures(stores, accounting):
    accounting += [row("5", 0, 1, state="REQUEUED"), row("5", 1, 2)]
    stores.finished("slurm", "c", "5", state="REQUEUED")
    assert "last run has no figures" in find_one(stores.settings, "5").summary["notes"][-1]


def test_a_running_task_is_found_by_the_display_id_that_the_store_lacks(stores, accounting):
    accounting.append(row("12", 0, array_id="10", display_id="10_1"))
    stores.unfinished("slurm", "c", "12")
    assert find_one(stores.settings, "10_1").summary["job"]["id"] == "12"


def test_another_users_job_is_not_shown_even_by_its_token(stores, accounting, monkeypatch):
    monkeypatch.setattr(Settings, "caller_reads_all_jobs", lambda _: False)
    accounting.append(row("5", 0, 1, uid=os.getuid() + 54321, token="gm1:gpus=1"))
    with pytest.raises(Failure, match=r"or in sacct: it is .*'s, and you may read only your own"):
        find_one(stores.settings, "5")


@pytest.mark.parametrize(("hour", "is_its_own"), [(0, True), (-24, False)])
def test_only_the_runs_own_opting_out_explains_it(stores, accounting, hour, is_its_own):
    accounting.append(row("5", 0, 1))
    job = {"cluster": "c", "id": "5", "uid": os.getuid(), "restart": 0}
    note_declined(job, stores.settings.store_for_reading(), at(hour), "it opted out")
    with pytest.raises(Failure) as raised:
        find_one(stores.settings, "5")
    assert str(raised.value).endswith("it opted out") == is_its_own


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize(("ago_s", "words"), [(1, "70% mean util"), (86400, "no figures yet")])
def test_closing_lines_tell_of_the_run_that_has_just_ended_only(stores, ago_s, words):
    start = clock.epoch_s() - ago_s - 60
    stores.finished("slurm", "c", "5", util_pct=70, start=start, held_s=60)
    assert words in from_store(registry.named("slurm"), "5", "p")
