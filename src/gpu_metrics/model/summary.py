"""summary.json: a whole run of a job, without timelines."""

from datetime import datetime, timezone
from typing import Literal, NamedTuple, TypedDict

from gpu_metrics.model.part import GpuFigures


class JobFacts(NamedTuple):
    """What only the scheduler knows. Times are epoch seconds."""

    display_id: str | None = None
    array_id: str | None = None
    name: str | None = None
    account: str | None = None
    state: str | None = None
    submit: float | None = None
    start: float | None = None
    end: float | None = None
    suspended_s: float | None = None
    gpu_count: int | None = None


class Job(TypedDict):
    scheduler: str
    cluster: str
    id: str
    display_id: str
    array_id: str | None
    restart: int | None
    user: str
    uid: int
    name: str | None
    account: str | None
    partition: str | None
    state: str | None
    submit: str | None
    start: str
    end: str | None
    held_s: float
    suspended_s: float | None


class Nodes(TypedDict):
    expected: int
    reported: int
    missing: list[str]
    partial: list[str]


class Totals(TypedDict):
    gpus: float | None
    gpu_hours: float | None
    measured_gpu_hours: float | None
    coverage_pct: float | None
    idle_gpu_hours: float | None
    util_mean_pct: float | None
    mem_peak_mib: float | None
    mem_peak_pct: float | None
    energy_j: float | None


class Gpu(GpuFigures):
    node: str
    coverage_pct: float
    measured_from: str
    measured_to: str


class Advice(TypedDict):
    rule: str
    severity: Literal["info", "warning", "critical"]
    text: str


class JobSummary(TypedDict):
    schema: int
    simulated: bool
    final: bool
    updated_at: str
    source: Literal["parts", "record"]
    job: Job
    nodes: Nodes
    totals: Totals
    gpus: list[Gpu]
    advice: list[Advice]
    notes: list[str]


def to_rfc3339(epoch_s: float) -> str:
    moment = datetime.fromtimestamp(epoch_s, timezone.utc)
    precision = "milliseconds" if moment.microsecond else "seconds"
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")


def from_rfc3339(text: str) -> float:
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
