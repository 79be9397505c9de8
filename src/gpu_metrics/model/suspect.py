"""A row of `nodes`: what a period's runs say of one node, or of one GPU."""

from typing import Literal, TypedDict, get_args

from gpu_metrics.model.summary import Timestamp

Level = Literal["faulty", "suspect", "watch", "unconfirmed", "none"]
LEVELS: tuple[Level, ...] = get_args(Level)  # the gravest first
MAX_JOBS = 100


class Suspect(TypedDict):
    """docs/administrators/nodes.md gives the meanings."""

    cluster: str
    node: str
    uuid: str | None  # null in a node's row
    model: str | None
    level: Level
    runs: int
    users: int
    gpu_hours: float
    error_runs: int
    hot_runs: int
    low_clock_runs: int
    slow_runs: int
    last_seen: Timestamp | None
    evidence: list[str]  # whole sentences, the gravest first
    jobs: list[str]  # the newest first
