"""However many jobs end while slurmdbd hangs, few processes wait on a node. These are real ones."""

import multiprocessing

import pytest

from gpu_metrics.finish.queue import finish_after_job
from tests.cluster.slurm_user import wait_until
from tests.finish.nodes import FakeSite

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def burst(tmp_path, monkeypatch):
    """Twelve jobs have ended, and each finisher that could has exited."""
    site, is_back = FakeSite(tmp_path, monkeypatch), FORK.Event()
    site.finish_job()
    site.slurm.before_call = lambda command: command[0] == "sacct" and is_back.wait()
    jobs = [site.end_job() for _ in range(12)]
    finishers = [FORK.Process(target=finish_after_job, args=[[job.runs["node1"]]]) for job in jobs]
    for finisher in finishers:
        finisher.start()
    try:
        wait_until(lambda: sum(one.is_alive() for one in finishers) <= 2, "all but two to exit")
        yield site, jobs, finishers, is_back
    finally:
        for finisher in finishers:
            finisher.kill()
            finisher.join()


def test_those_that_exit_have_left_their_part_in_the_store(burst):
    site, jobs, *_ = burst
    wait_until(lambda: len(list(site.store.glob("*/*/open/*/node1.part"))) == len(jobs), "parts")


def test_the_two_that_wait_finish_every_run_when_slurmdbd_is_back(burst):
    site, jobs, finishers, is_back = burst
    is_back.set()
    for finisher in finishers:
        finisher.join()
    assert [(site.token(job)["gpus"], len(site.handed(job))) for job in jobs] == [(1, 1)] * 12
    assert site.queued() == []
