"""What one stretch is put down to."""

import pytest

from gpu_metrics.sampler.blame import MIB, HostEvidence
from tests.parts import host_stretch, thread

DRIVER = 10


def driver(running, **details):
    return thread(running, pid=DRIVER, **details)


def workers(count, running, queued=0, **details):
    return [thread(running, queued, pid=20 + n, **details) for n in range(count)]


# The GPU is 30% busy in each.
CASES = {
    "one loader": ([thread(1), driver(0.3)], {}, "workers"),
    "one loader on a crowded node": ([thread(0.4, 0.6)], {}, "workers"),
    "one loader, pinned": ([thread(1, cores=1)], {}, "workers"),
    "a loader that reads as it goes": ([thread(1)], {"read_bytes_per_s": 80 * MIB}, "workers"),
    "threads under one lock": ([thread(0.25, tid=30 + n) for n in range(4)], {}, "workers"),
    "processes that come and go": ([], {"cores_used": 0.8, "unseen_cores": 0.8}, "workers"),
    "the driver, all the time": ([driver(1)], {}, "main_thread"),
    "the driver, between its kernels": ([driver(0.7)], {}, "main_thread"),
    "the driver spins for its kernels alone": ([driver(0.3)], {}, None),
    "loaders that keep up": ([*workers(4, 0.2), driver(0.3)], {}, None),
    "loaders on two cores": (workers(6, 0.33, 0.67, cores=2), {}, "pinned"),
    "loaders on all cores": (workers(16, 0.5, 0.5), {}, "all_cores"),
    "the same, where queues are not timed": (workers(32, 0.25), {}, "all_cores"),
    "the same, in bursts": (workers(8, 0.7), {}, "all_cores"),
    "the only core": ([driver(1, cores=1)], {"cpus": 1}, "all_cores"),
    "blocked, while the driver spins": ([driver(1)], {"blocked_share": 0.7}, "reading"),
    "bytes that flow": ([], {"read_bytes_per_s": 5 * MIB}, "reading"),
    "copying in the kernel": ([thread(1, system=0.9)], {"read_bytes_per_s": 900 * MIB}, "reading"),
    "saving": ([driver(1)], {"write_bytes_per_s": 300 * MIB}, "writing"),
    "a log": ([], {"write_bytes_per_s": 50_000}, None),
    "nothing": ([], {}, None),
}


def waits(threads, changes, lag=0, is_any_spinning=False):
    host = host_stretch(*threads, **changes)
    evidence = HostEvidence(host, host.blocked_share, {DRIVER})
    blames = evidence.blames(0.3, lag, is_any_spinning=is_any_spinning)
    return {blame.wait: round(blame.share, 2) for blame in blames}


@pytest.mark.parametrize("name", CASES)
def test_the_wait(name):
    threads, changes, wait = CASES[name]
    assert waits(threads, changes) == ({wait: 0.7} if wait else {})


def test_a_gpu_waits_for_a_busier_one_only_by_their_difference():
    assert waits([driver(1)], {}, lag=0.5) == {"slower_gpu": 0.5, "main_thread": 0.2}


def test_a_saturated_loader_comes_before_a_busier_gpu():
    assert waits([thread(1)], {}, lag=0.5) == {"workers": 0.7}


def test_beside_a_gpu_that_spins_a_busy_driver_proves_nothing():
    assert waits([driver(1)], {}, is_any_spinning=True) == {}
