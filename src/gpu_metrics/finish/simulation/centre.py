"""The simulated centre: its nodes, its users' habits, and the runs that come of them."""

import random
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gpu_metrics.finish.simulation import programs
from gpu_metrics.finish.simulation.programs import Program
from gpu_metrics.model.allocation import Sharing
from gpu_metrics.model.summary import HOUR_S

CLUSTER = "simulated"
DAY_S = 24 * HOUR_S
DAYS = 28
GPUS_PER_NODE = 4
_FIRST_UID = 60_000
_FIRST_JOB_ID = 1001
# Each habit has only these multiples of its length, so that its GPUs' figures can be made once.
_LENGTHS = (0.75, 1.25)


class SimulatedPartition(NamedTuple):
    name: str
    node_count: int
    model: str
    memory_mib: int
    power_limit_w: int
    sharing: Sharing = "none"
    fraction: float = 1.0

    @property
    def nodes(self) -> list[str]:
        return [f"{self.name}{number:02}" for number in range(1, self.node_count + 1)]


LARGE = SimulatedPartition("large", 5, "Simulated GPU 80GB", 81_920, 700)
MEDIUM = SimulatedPartition("medium", 4, "Simulated GPU 40GB", 40_960, 400)
SMALL = SimulatedPartition("small", 4, "Simulated GPU 24GB", 24_576, 300)
SLICES = SimulatedPartition(
    "slices", 2, "Simulated GPU 80GB MIG 3g.40gb", 40_960, 700, "mig", 3 / 7
)

Sickness = Literal["hot", "errors"]
# By node, and the GPU's place on it.
SICK_GPUS: dict[tuple[str, int], Sickness] = {("large03", 2): "hot", ("medium02", 0): "errors"}


class Habit(NamedTuple):
    """A job that one user submits again and again."""

    user: int
    account: str
    name: str
    program: Program
    partition: SimulatedPartition
    gpus: int
    hours: float
    runs_per_week: tuple[int, int]  # in the first half of the days, and in the second
    state: str = "COMPLETED"
    working_gpus: int | None = None  # on each node, if not all
    tasks: int = 0  # of an array
    is_requeued: bool = False
    has_silent_node: bool = False


HABITS = (
    Habit(1, "language", "pretrain", programs.HEALTHY, LARGE, 8, 12, (4, 5)),
    Habit(1, "language", "pretrain-long", programs.HANG, LARGE, 8, 12, (1, 1), "TIMEOUT"),
    Habit(2, "vision", "segment", programs.FEW_WORKERS, LARGE, 4, 10, (5, 1)),
    Habit(2, "vision", "segment", programs.HEALTHY, LARGE, 4, 6, (0, 4)),
    Habit(3, "chemistry", "dynamics", programs.STEADY, MEDIUM, 4, 14, (1, 3), working_gpus=1),
    Habit(4, "climate", "downscale", programs.SLOW_READS, MEDIUM, 4, 9, (3, 3)),
    Habit(5, "language", "finetune", programs.PHASED, LARGE, 4, 8, (3, 3)),
    Habit(6, "biology", "fold", programs.LATE_START, SMALL, 1, 5, (1, 1), tasks=4),
    Habit(7, "teaching", "jupyter", programs.SESSION, SLICES, 1, 8, (3, 3), "CANCELLED"),
    Habit(8, "physics", "lattice", programs.HEALTHY, LARGE, 4, 16, (3, 3)),
    Habit(
        8, "physics", "lattice-wide", programs.STEADY, MEDIUM, 8, 8, (1, 1), has_silent_node=True
    ),
    Habit(9, "vision", "render", programs.EARLY_END, SMALL, 2, 9, (2, 2)),
    Habit(10, "biology", "docking", programs.STEADY, MEDIUM, 2, 10, (2, 2), is_requeued=True),
    Habit(11, "physics", "detector", programs.CRASH, MEDIUM, 2, 0.5, (1, 1), "FAILED"),
    Habit(11, "physics", "detector", programs.UNREAD, SMALL, 2, 12, (1, 1)),
    Habit(12, "teaching", "exercise", programs.IDLE, SMALL, 1, 6, (0, 2)),
)


class SimulatedRun(NamedTuple):
    habit: Habit
    job_id: str
    array_id: str | None
    display_id: str
    restart: int
    state: str
    submit: int  # epoch seconds, as is the next
    start: int
    held_s: int
    nodes: list[str]

    @property
    def user(self) -> str:
        return f"user{self.habit.user}"

    @property
    def uid(self) -> int:
        return _FIRST_UID + self.habit.user


def runs_before(end: float, seed: int) -> Iterator[SimulatedRun]:
    """Those that ended in the DAYS before then. No two have one node at once."""
    dice = random.Random(seed)
    free_at: dict[str, int] = {}
    job_id = _FIRST_JOB_ID
    for submit, habit in _submissions(int(end) - DAYS * DAY_S, dice):
        array_id = str(job_id) if habit.tasks else None
        for task in range(habit.tasks or 1):
            ready = submit
            for restart, state in enumerate(["REQUEUED"] * habit.is_requeued + [habit.state]):
                nodes = _free_soonest(habit, ready, free_at, dice)
                start = max(ready, *(free_at.get(node, 0) for node in nodes)) + 30
                held_s = round(habit.hours * HOUR_S * dice.choice(_LENGTHS))
                ready = start + held_s
                free_at |= dict.fromkeys(nodes, ready)
                display_id = f"{array_id}_{task}" if array_id else str(job_id)
                ids = (str(job_id), array_id, display_id, restart)
                if ready < end:
                    yield SimulatedRun(habit, *ids, state, submit, start, held_s, nodes)
            job_id += 1


def _submissions(first: int, dice: random.Random) -> list[tuple[int, Habit]]:
    """A habit's jobs are spread over each week, so that no day is empty."""
    week_s, weeks = 7 * DAY_S, DAYS // 7
    submissions = []
    for week in range(weeks):
        for habit in HABITS:
            count = habit.runs_per_week[week >= weeks / 2]
            for number in range(count):
                weeks_in = week + (number + dice.random()) / count
                submissions.append((first + int(weeks_in * week_s), habit))
    return sorted(submissions, key=lambda submission: submission[0])


def _free_soonest(
    habit: Habit, ready: int, free_at: dict[str, int], dice: random.Random
) -> list[str]:
    nodes = habit.partition.nodes
    dice.shuffle(nodes)
    nodes.sort(key=lambda node: max(free_at.get(node, 0), ready))
    return sorted(nodes[: max(habit.gpus // GPUS_PER_NODE, 1)])
