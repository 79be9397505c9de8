"""The forms of the answers about many runs."""

from typing import Any, NamedTuple, TypedDict

from gpu_metrics.model.gpu_evidence import GpuEvidence
from gpu_metrics.model.row import Row
from gpu_metrics.model.summary import Timestamp
from gpu_metrics.query.tally import Total

# The fields of a Total, and a text or None for each key, such as "user".
Group = dict[str, Any]


class RollUp(NamedTuple):
    groups: list[Group]
    total: Total  # also of the groups that a limit left out
    gaps: list[str]  # why some jobs may be missing
    group_count: int  # before the limit


class ListedRow(Row):
    cost: float | None  # at today's prices


class Runs(NamedTuple):
    rows: list[ListedRow]
    total: Total  # also of the runs that a limit or an offset left out
    gaps: list[str]


class SuspectGpuRow(GpuEvidence):
    """One GPU in one run."""

    cluster: str
    node: str
    uuid: str | None
    number: int | None  # by which the job's program knew it on its node
    model: str | None
    id: str  # the job's display id
    restart: int | None
    array_id: str | None
    user: str
    uid: int
    start: Timestamp
    end: Timestamp | None
    gpu_hours: float | None


class Exposure(TypedDict):
    """How much one GPU was seen. With a null `uuid`, those of its node that have none."""

    cluster: str
    node: str
    uuid: str | None
    model: str | None
    runs: int  # with a null `uuid`, once for each such GPU
    users: int
    gpu_hours: float
    node_runs: int  # on any GPU of its node, as is the next
    node_users: int
    last_at: Timestamp  # when its last run ended


class SuspectGpuRows(NamedTuple):
    rows: list[SuspectGpuRow]  # the oldest first
    gaps: list[str]


class Exposures(NamedTuple):
    rows: list[Exposure]  # by cluster, node and UUID
    gaps: list[str]
