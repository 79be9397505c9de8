"""A keep's form, and the limit that all of a run's keeps share."""

import getpass
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.keep import Keep, grant_for
from gpu_metrics.policy.keep import keep_jobs
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.control import RunningJob
from gpu_metrics.schedulers.keeping import current_grant
from gpu_metrics.schedulers.slurm.comment import comment_with, keep_in
from gpu_metrics.store.setup import create_store
from tests.clock import FakeClock

START, HOUR_S, PASS_S = 1_800_000_000, 3600, 300
LIMIT_S = 3 * HOUR_S


def hours_kept(keep_at):
    """Over two days of passes, with the keep that the job has at each."""
    grant, kept_s = None, 0
    for now in range(START, START + 48 * HOUR_S, PASS_S):
        grant = grant_for(keep_at(now), grant, job_start=START, now=now, limit_s=LIMIT_S)
        kept_s += PASS_S if grant and now < grant["until"] else 0
    return kept_s / HOUR_S


@pytest.mark.parametrize(
    ("keep_at", "hours"),
    [
        (lambda now: None, 0),
        (lambda now: Keep(2 * HOUR_S), 2),
        (lambda now: Keep(99 * HOUR_S), 3),
        (lambda now: Keep(1, since=START + 99 * HOUR_S), 3),
        (lambda now: Keep(10, since=now), 3),
        # An hour in every ten.
        (lambda now: Keep(HOUR_S, since=now - (now - START) % (10 * HOUR_S)), 3),
        (lambda now: Keep(3 * HOUR_S) if now < START + HOUR_S else None, 1),
    ],
)
def test_no_keep_or_string_of_keeps_passes_the_limit(keep_at, hours):
    assert hours_kept(keep_at) == hours


@pytest.mark.parametrize("own", ["", "mine", " a  b ", "x-gpu-metrics-keep=1h", "a\n"])
def test_a_comment_gets_its_own_text_back(own):
    keep = Keep(60, START, 'a "b",reason=c\n%41 gpu-metrics-keep=9d')
    comment = comment_with(comment_with(own, Keep(5)), keep)
    assert (keep_in(own), keep_in(comment), comment_with(comment, None)) == (None, keep, own)


@pytest.mark.parametrize("value", ["", "-1h", "0", "1e99", "2h,since=x", "soon", "9" * 500])
def test_a_word_that_is_no_keep_keeps_nothing(value):
    assert keep_in(f"gpu-metrics-keep={value}") is None


def test_a_comment_without_room_is_refused():
    with pytest.raises(Failure, match="1024 bytes"):
        comment_with("x" * 1020, Keep(60))


def test_the_command_promises_only_what_a_pass_will_grant(tmp_path, monkeypatch):
    clock = FakeClock(START)
    monkeypatch.setattr("gpu_metrics.base.clock.source", clock)
    (tmp_path / "policy.yaml").write_text("max_keep: 3h\n")
    folders = {"store": tmp_path / "store", "state_dir": tmp_path}
    settings = Settings(tmp_path / "config.yaml", store_user=getpass.getuser(), **folders)
    create_store(settings.store_spec(), getpass.getuser())
    job, asked = RunningJob("slurm", "c", "7", "7", 1001, "alice", START, ["n"], 1), []
    control = SimpleNamespace(jobs_named=lambda _: [job], set_keep=lambda _, k: asked.append(k))
    monkeypatch.setattr(registry, "control_of", lambda *_: nullcontext(control))

    def granted_until():
        kept = job._replace(keep=asked[-1])
        return current_grant(kept, settings.store_spec(), LIMIT_S, clock.time())["until"]

    assert keep_jobs("7", 2 * HOUR_S, "why", settings)[0].until == granted_until()
    clock.sleep(5 * HOUR_S)
    granted_until()
    (refused,) = keep_jobs("7", 2 * HOUR_S, "why", settings)
    assert (refused.until, "only 1h" in refused.problem, len(asked)) == (None, True, 1)
    assert keep_jobs("7", HOUR_S, "why", settings)[0].until == granted_until() == START + 6 * HOUR_S
