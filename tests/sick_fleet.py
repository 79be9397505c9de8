"""A simulated cluster with sick hardware and lopsided programs, stored through the real merge.

Nothing here says which GPU is the slow one. A job's ranks each take their own time over a step and
then wait for the last, and the loads follow from that.
"""

import random
from functools import cache
from typing import NamedTuple

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.store.archive import archive
from gpu_metrics.store.layout import UserFolder
from tests import scenes
from tests.scenes import HOUR, JULY_1

GPUS_PER_NODE = 4
TOP_MHZ = 1980
USERS = 40


class Card(NamedTuple):
    speed: float = 1
    clock_share: float = 1
    hot_share: float = 0
    feed_time: float = 0  # for which it waits for storage in each step, of 1 for the usual work
    xid: str | None = None  # in a third of its runs


class Program(NamedTuple):
    kind: str = "even"
    spins: bool = False  # while it waits for other ranks


AILMENTS = {
    "slow": Card(speed=0.7),
    "low clock": Card(speed=0.6, clock_share=0.55),
    "hot": Card(speed=0.8, clock_share=0.75, hot_share=0.4),
    "falls off the bus": Card(xid="79"),
    "slow storage": Card(feed_time=0.5),  # the whole node's
    "slightly slow": Card(speed=0.95),
}
ODD_PROGRAMS = (
    *["rank 0 does more"] * 10,
    *["first node does more"] * 3,
    *("each node's first does more", "last stage does more", "last stage does more"),
    *("third does more", "separate tasks", "separate tasks", "sets its clock", "has a bug"),
    "has a bug",
)


def uuid_of(node, number):
    return f"GPU-{int(node[1:]):04}{number:04}-0000-0000-0000-000000000000"


@cache
def _steady(util_pct):
    return scenes.gpu((HOUR, util_pct))[0]


def gpu(util_pct, waits_s=None, **figures):
    """A `scenes.gpu` of an hour, made quickly."""
    made = _steady(round(util_pct))
    return made | {"figures": made["figures"] | figures, "waits_s": waits_s or {}}, HOUR


def store_run(root, job_id, uid, gpus_by_node, **facts):
    """A node's GPUs are by their numbers on it. A job starts each minute."""
    job = {"id": str(job_id), "uid": uid, "user": f"user{uid}", "nodes": ",".join(gpus_by_node)}
    loads = [list(gpus.values()) for gpus in gpus_by_node.values()]
    parts, facts = scenes.run_of(*loads, job=job, **{"start": JULY_1 + 60 * job_id} | facts)
    for part, (node, gpus) in zip(parts, gpus_by_node.items(), strict=True):
        part["node"] = node
        for made, number in zip(part["gpus"], gpus, strict=True):
            made["figures"]["uuid"] = uuid_of(node, number)
    root.mkdir(exist_ok=True)
    folder = UserFolder(Settings(store=root).store_for_reading(), "c", uid)
    summary, parts = summarize(parts, facts, Settings(), final=True)
    archive(folder, summary, parts, facts, "")
    return summary


class Fleet:
    def __init__(self, root, seed, node_count=14, run_count=260, ailments=tuple(AILMENTS)):
        self._root, self._dice = root, random.Random(seed)
        self.nodes = [f"n{number:03}" for number in range(node_count)]
        self._cards, self._job_id = {}, 0
        # The lowest node is first in every job that it has a part in, and stays sound.
        self.pinned, self.framed, *sick = self._dice.sample(self.nodes[1:], len(ailments) + 2)
        self.sick = dict(zip(ailments, sick, strict=True))
        self.sick_uuids = {name: self._infect(name, node) for name, node in self.sick.items()}
        kinds = [*ODD_PROGRAMS, *["even"] * (USERS - len(ODD_PROGRAMS))]
        programs = [Program(kind, self._dice.random() < 0.5) for kind in kinds]
        for _ in range(run_count):
            user = self._dice.randrange(USERS)
            self._run(2000 + user, programs[user], self._allocation())
        for _ in range(25):
            self._run(3000, Program("third does more"), {self.pinned: range(GPUS_PER_NODE)})
        for _ in range(10):
            self._forge(3001)

    def _infect(self, ailment, node):
        numbers = range(GPUS_PER_NODE)
        numbers = numbers if ailment == "slow storage" else [self._dice.choice(numbers)]
        self._cards |= {(node, number): AILMENTS[ailment] for number in numbers}
        return {uuid_of(node, number) for number in numbers}

    def _allocation(self):
        node_count, gpu_count = self._dice.choice([(1, 1), (1, 2), (1, 4), (2, 4), (2, 4), (3, 4)])
        return {
            node: sorted(self._dice.sample(range(GPUS_PER_NODE), gpu_count))
            for node in sorted(self._dice.sample(self.nodes, node_count))
        }

    def _run(self, uid, program, allocation):
        ranks = [(node, number) for node, numbers in allocation.items() for number in numbers]
        cards = [self._cards.get(rank, Card()) for rank in ranks]
        works = [self._work(program, ranks, rank) for rank in range(len(ranks))]
        step_time = 1.03 * max(w / c.speed + c.feed_time for w, c in zip(works, cards, strict=True))
        gpus = {node: {} for node in allocation}
        for (node, number), card, work in zip(ranks, cards, works, strict=True):
            is_last_stage = program.kind == "last stage does more" and (node, number) == ranks[-1]
            mem_mib = 60_000 if is_last_stage else 40_000
            gpus[node][number] = self._gpu(program, card, work, step_time, mem_mib)
        self._job_id += 1
        store_run(self._root, self._job_id, uid, gpus)

    def _work(self, program, ranks, rank):
        if program.kind == "separate tasks":
            return self._dice.uniform(0.3, 1)
        has_more = {
            "rank 0 does more": rank == 0,
            "first node does more": ranks[rank][0] == ranks[0][0],
            "each node's first does more": rank == 0 or ranks[rank][0] != ranks[rank - 1][0],
            "last stage does more": rank == len(ranks) - 1,
            "third does more": rank == 2,
        }
        return (1.5 if has_more.get(program.kind) else 1) * self._dice.gauss(1, 0.02)

    def _gpu(self, program, card, work, step_time, mem_mib):
        working, unfed = work / card.speed / step_time, card.feed_time / step_time
        spinning = max(0.97 - working - unfed, 0) if program.spins else 0
        xids = {"31": 1} if program.kind == "has a bug" else {}
        if card.xid and self._dice.random() < 1 / 3:
            xids[card.xid] = 1
        clock_share = min(card.clock_share, 0.5 if program.kind == "sets its clock" else 1)
        return gpu(
            100 * (working + spinning),
            mem_peak_mib=mem_mib,
            waits_s={"reading": HOUR * unfed},
            sm_active_pct=80 * working + 10 * spinning,
            activity_measured_s=HOUR,
            sm_clock_busy_mhz=TOP_MHZ * clock_share * self._dice.uniform(0.96, 1),
            sm_clock_max_mhz=TOP_MHZ,
            throttled_thermal_s=HOUR * card.hot_share,
            xid_errors=xids,
        )

    def _forge(self, uid):
        lies = {"xid_errors": {"79": 9}, "ecc_uncorrected": 9, "throttled_thermal_s": HOUR}
        gpus = {number: gpu(pct, **lies) for number, pct in enumerate((50, 50, 95, 50))}
        self._job_id += 1
        store_run(self._root, self._job_id, uid, {self.framed: gpus}, user_supplied=True)
