"""When `show --watch` looks at a job again, and when it stops. All on the test clock."""

import os

import pytest

from gpu_metrics.base.errors import Failure
from gpu_metrics.query.following import POLL_S, Follower
from gpu_metrics.query.names import resolve
from gpu_metrics.query.search import NoReport
from gpu_metrics.query.show import find_job_or_array
from gpu_metrics.store.open_runs import OpenRun
from tests.query.rows import row

PENDING = row("5", 0, state="PENDING", start=None)


class Watch:
    def __init__(self, stores, clock, name):
        self.looks, self.fault, self._clock = 0, None, clock
        job = resolve(stores.settings, name)

        def find():
            self.looks += 1
            if self.fault:
                raise self.fault
            return find_job_or_array(stores.settings, job)

        self.follower = Follower(stores.settings, job, find, is_one_run=False)

    def wait(self, duration_s, each_poll=lambda: None):
        for _ in range(duration_s // POLL_S):
            self._clock.sleep(POLL_S)
            each_poll()
            self.follower.poll()
        return self.follower


@pytest.fixture
def watch(stores, clock, accounting):
    return lambda name="5": Watch(stores, clock, name)


def test_a_pending_job_costs_a_look_a_minute(watch, accounting):
    accounting.append(PENDING)
    watching = watch()
    assert watching.wait(600).remark == "it is still pending"
    assert 10 <= watching.looks <= 10 + 4


def test_the_start_and_the_end_show_at_the_next_poll(watch, accounting, stores, clock):
    accounting.append(PENDING)
    watching = watch()
    watching.wait(90)
    start = clock.time() - 10
    stores.unfinished("slurm", "c", "5", util_pct=30, start=start, held_s=10)
    follower = watching.wait(POLL_S)
    assert (follower.found.summary["totals"]["util_mean_pct"], follower.is_over) == (30, False)
    done = stores.finished("slurm", "c", "5", util_pct=40, start=start, held_s=12)
    # The file system's clock is too coarse to tell the two apart.
    os.utime(done.path.parent, (clock.time(), clock.time()))
    follower = watching.wait(POLL_S)
    assert (follower.found.summary["totals"]["util_mean_pct"], follower.is_over) == (40, True)


def test_a_wide_job_whose_folder_never_rests_costs_two_looks_a_minute(watch, stores, clock):
    stores.unfinished("slurm", "c", "5", start=clock.time(), held_s=10)
    folder = OpenRun(stores.folder("c"), "5", 0).path
    watching = watch()
    watching.wait(300, lambda: os.utime(folder, (clock.time(), clock.time())))
    assert 10 <= watching.looks <= 10 + 7


def test_a_job_that_is_cancelled_in_the_queue_ends_the_watch(watch, accounting):
    accounting.append(PENDING)
    watching = watch()
    accounting[:] = [row("5", 0, 1, state="CANCELLED", start=None)]
    with pytest.raises(NoReport, match="it never started"):
        watching.wait(60)


def test_a_job_that_slurm_does_not_know_is_not_waited_for(watch):
    with pytest.raises(NoReport, match="Slurm knows no such job"):
        watch()


def test_an_outage_is_told_and_outlasted(watch, stores, clock):
    stores.unfinished("slurm", "c", "5", start=clock.time(), held_s=10)
    watching = watch()
    watching.fault = Failure("the store is away")
    follower = watching.wait(60)
    assert (follower.remark, follower.is_over) == ("the store is away", False)
    watching.fault = None
    assert watching.wait(60).remark is None


def test_a_run_that_nobody_will_finish_ends_the_watch(watch, stores, clock):
    stores.unfinished("standalone", "host", "run-1", personal=True, start=clock.time(), held_s=10)
    watching = watch("run-1")
    assert not watching.wait(300).is_over
    assert watching.wait(120).is_over


def test_a_failed_node_ends_the_watch_of_a_job_that_is_not_requeued(watch, stores, accounting):
    stores.finished("slurm", "c", "5", state="NODE_FAIL")
    accounting.append(row("5", 0, 1, state="NODE_FAIL"))
    assert watch().wait(60).is_over


@pytest.mark.parametrize("state", ["REQUEUED", "NODE_FAIL", "PREEMPTED"])
def test_a_requeued_job_is_followed_into_its_next_run(watch, stores, accounting, state):
    stores.finished("slurm", "c", "5", state=state)
    accounting += [row("5", 0, 1, state=state), row("5", 1, state="PENDING", start=None)]
    watching = watch()
    assert not watching.wait(60).is_over
    accounting[1] = row("5", 1, 2, state="CANCELLED", start=None)
    assert watching.wait(60).is_over
