"""Whose a process is, and how a shared card is divided."""

import random
from types import SimpleNamespace

import pytest

from gpu_metrics.devices.gpu import GpuProcess, Reading, Span
from gpu_metrics.sampler import share
from gpu_metrics.sampler.mps import MEMORY, SERVER_NAME, THREADS, limit_faults
from gpu_metrics.sampler.processes import SeenProcess
from gpu_metrics.schedulers.slurm.job_processes import by_cgroup

SLUID = "s5K1KKYAYG5D00"
SCOPE = "0::/system.slice/slurmstepd.scope"


@pytest.mark.parametrize(
    ("cgroups", "sluid", "whose"),
    [
        ("7:cpu:/\n6:freezer:/slurm/uid_1000/job_42/step_0\n0::/", None, "job"),
        ("5:devices:/slurm_node1/uid_1000/job_42/step_batch/task_0", None, "job"),
        ("6:freezer:/slurm/uid_1000/job_421/step_0", None, "other"),
        (f"{SCOPE}/job_42/step_0/user/task_0", None, "job"),
        (
            "0::/system.slice/node1_slurmstepd.scope/job_42/step_extern/user/task_special",
            SLUID,
            "job",
        ),
        (f"{SCOPE}/job_7/step_0/user/task_0/job_42", None, "other"),
        (f"{SCOPE}/job_7/step_0/user/slurmstepd.scope/job_42", None, "other"),
        (f"{SCOPE}/{SLUID}/step_0/user/task_0", SLUID, "job"),
        (f"{SCOPE}/s5K1KKYAYG5E00/step_0/user/task_0", SLUID, "other"),
        (f"{SCOPE}/{SLUID}/step_0/user/task_0", None, None),
        (f"{SCOPE}/system", SLUID, None),
        ("0::/user.slice/user-1000.slice/user@1000.service/slurmstepd.scope/job_42", None, None),
        ("0::/system.slice/slurmd.service", None, None),
    ],
)
def test_cgroups_of_each_version(cgroups, sluid, whose):
    assert by_cgroup(cgroups, "42", sluid) == whose


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        (THREADS, ["30", "12.5", "100"], ["", "0", "101", "30%", "0.3x", "-1"]),
        (MEMORY, ["0=15G", "0=1G,1=512MB", "GPU-7ce23cd8=2GB"], ["15Gi", "15G", "0=15Gi", "0=15"]),
    ],
)
def test_limits_in_and_out_of_the_documented_form(name, good, bad):
    assert [bool(limit_faults({name: value})) for value in good + bad] == (
        [False] * len(good) + [True] * len(bad)
    )


class Job:
    """A job's JobShare, on a card whose processes the test names."""

    def __init__(self, own_pids, fraction, card):
        self._card, self._own_pids = card, own_pids
        gpu = SimpleNamespace(activity_by_pid=lambda: card.weights, problems={})
        table = SimpleNamespace(identify=self._identify, credit=lambda *_: None)
        self.share = share.JobShare({"sharing": "shard", "fraction": fraction}, gpu, table)

    def _identify(self, pid, _now_s):
        name = SERVER_NAME if pid == self._card.server else "python"
        return SimpleNamespace(name=name, whose="job" if pid in self._own_pids else "other")

    def add(self, now_s, util_pct, power_w, pids, clients=()):
        seen = [
            SeenProcess(GpuProcess(pid, 1, pid in clients), self._identify(pid, 0).whose, False)
            for pid in pids
        ]
        levels = {"util_pct": [Span(now_s, 2, util_pct)], "power_w": [Span(now_s, 2, power_w)]}
        self.share.add(Reading(levels, {}, {}), seen, now_s, is_settled=True)

    def total(self, level):
        return self.share.totals.levels[level].total


@pytest.fixture
def card():
    return SimpleNamespace(weights=None, server=None)


def test_however_the_driver_weighs_them_the_jobs_add_up_to_no_more_than_the_card(card):
    dice = random.Random(5)
    jobs = [Job({pid}, fraction, card) for pid, fraction in ((1, 0.5), (2, 0.25), (3, 0.25))]
    card_pct_s = card_j = 0
    for window in range(1, 2000):
        util_pct, power_w = dice.choice([0, 1, 100, dice.uniform(0, 100)]), dice.uniform(60, 700)
        present = dice.sample([1, 2, 3, 4], dice.randint(0, 4))
        named = {pid: dice.randint(1, 100) for pid in present if dice.random() < 0.7}
        card.weights = dice.choice([named, named, None])
        for job in jobs:
            job.add(2 * window, util_pct, power_w, present)
        card_pct_s, card_j = card_pct_s + 2 * util_pct, card_j + 2 * power_w
        assert sum(job.total("util_pct") for job in jobs) <= card_pct_s + 1e-6
        assert sum(job.total("power_w") for job in jobs) <= card_j + 1e-6
    assert sum(job.total("power_w") for job in jobs) > 0.5 * card_j


def test_energy_follows_the_work_and_the_rest_the_fractions(card):
    card.weights = {1: 45, 2: 15}
    busy, idle = Job({1}, 0.5, card), Job({3}, 0.25, card)
    for job in (busy, idle):
        job.add(2, 60, 500, [1, 2])
    assert (busy.total("util_pct"), idle.total("util_pct")) == (2 * 45, 0)
    assert (busy.total("power_w"), idle.total("power_w")) == (450 + 200, 100)


def test_without_weights_only_a_job_that_is_alone_or_absent_is_measured(card):
    alone, absent, in_company = (Job({pid}, 0.25, card) for pid in (1, 2, 3))
    alone.add(2, 60, 500, [1])
    absent.add(2, 60, 500, [1])
    in_company.add(2, 60, 500, [1, 3])
    levels = [job.share.totals.levels["util_pct"] for job in (alone, absent, in_company)]
    assert [(level.covered_s, level.total) for level in levels] == [(2, 120), (2, 0), (0, 0)]


def test_a_server_works_for_its_clients_and_mixed_clients_are_not_split(card):
    card.weights, card.server = {9: 80}, 9
    client, starter, mixed = Job({1}, 0.25, card), Job({9}, 0.25, card), Job({1}, 0.25, card)
    client.add(2, 80, 500, [1, 9], clients=[1])
    starter.add(2, 80, 500, [1, 9], clients=[1])
    mixed.add(2, 80, 500, [1, 2, 9], clients=[1, 2])
    assert (client.total("util_pct"), starter.total("util_pct")) == (160, 0)
    assert mixed.share.totals.levels["util_pct"].covered_s == 0
