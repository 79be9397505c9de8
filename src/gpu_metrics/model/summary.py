"""summary.json: a whole run of a job, without timelines."""

from datetime import datetime, timezone
from typing import Literal, NamedTuple, NewType, TypedDict

from gpu_metrics.model.host import HostNode
from gpu_metrics.model.idle_spells import IdleSpells
from gpu_metrics.model.notice import Cause, Notice, Stage
from gpu_metrics.model.part import GpuFigures, Process
from gpu_metrics.model.phases import PhaseSpell, Progress

HOUR_S = 3600
JOULES_PER_KWH = 3_600_000

Timestamp = NewType("Timestamp", str)  # RFC 3339, in UTC


class StepFacts(TypedDict):
    """A step as the scheduler tells it. Times are epoch seconds."""

    id: str
    name: str
    state: str
    exit_code: str | None
    start: float
    end: float | None
    nodes: str  # a host list
    gpu_count: int | None
    overlaps: list[str]


class Stretch(TypedDict):
    """A time in which a resized job had one size. Times are epoch seconds."""

    start: float
    end: float | None
    suspended_s: float
    nodes: str  # a host list
    gpu_count: int | None


class Request(TypedDict):
    """What a job asked its scheduler for."""

    options: dict[str, str]  # by their long names; a flag's value is empty
    is_script: bool  # so that options can be lines of it
    on_command_line: list[str]  # the names of options that were given there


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
    qos: str | None = None
    time_limit_s: float | None = None
    exit_code: str | None = None
    interactive: bool | None = None
    parent_id: str | None = None
    cpus: int | None = None
    cpu_used_s: float | None = None
    host_mem_mib: float | None = None
    host_mem_peak_mib: float | None = None
    steps: list[StepFacts] | None = None
    step_count: int | None = None  # `steps` holds only the longest
    slots: int | None = None
    user_supplied: bool | None = None
    stretches: list[Stretch] | None = None  # only for a job that was resized
    nodes: str | None = None  # those that it has now or had last, where `stretches` cannot be known
    request: Request | None = None
    notice: Notice | None = None  # the last from the site's policy


class PolicyAction(TypedDict):
    """The last that the site's policy did to a run."""

    stage: Stage
    cause: Cause
    seen: str  # the evidence, in a sentence
    at: Timestamp
    cancel_at: Timestamp | None  # the earliest time of a cancel; null if none will follow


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
    submit: Timestamp | None
    start: Timestamp
    end: Timestamp | None
    held_s: float
    suspended_s: float | None
    qos: str | None
    time_limit_s: float | None
    exit_code: str | None
    interactive: bool | None
    parent_id: str | None
    slots: int | None
    policy: PolicyAction | None  # once the run has ended, null unless the policy ended it


class Host(TypedDict):
    """The job's CPUs and main memory, over all its nodes."""

    cpus: int | None
    cpu_used_s: float | None
    cpu_util_pct: float | None
    mem_allocated_mib: float | None
    mem_peak_mib: float | None
    mem_peak_pct: float | None
    nodes: list[HostNode]


class Footprint(TypedDict):
    co2_g: float | None
    cost: float | None
    currency: str | None
    co2_g_per_kwh: float | None
    price_per_kwh: float | None
    price_per_gpu_hour: float | None


class Step(TypedDict):
    """The figures cover the step's own GPUs, while it ran."""

    id: str
    name: str
    state: str
    exit_code: str | None
    start: Timestamp
    end: Timestamp | None
    held_s: float
    nodes: str
    gpu_count: int | None
    uuids: list[str] | None  # only if it had some of the job's GPUs on its nodes, and not many
    overlaps: list[str]
    util_mean_pct: float | None
    mem_peak_mib: float | None
    energy_j: float | None
    unavailable: dict[str, str]


class Phase(TypedDict):
    """All the times that the program spent under one name. It includes the phases inside it."""

    name: str
    parent: str | None  # the phase that it first began inside
    start: Timestamp
    count: int  # how often it began
    held_s: float
    spells_s: list[PhaseSpell]  # since the origin of the job's timelines
    node_count: int  # that the figures below cover
    measured_gpu_hours: float
    util_mean_pct: float | None
    mem_peak_mib: float | None
    energy_j: float | None
    unused_gpu_hours: float | None
    # The idle GPU-hours that its name explains, by the cause that they would have had without it.
    idle_by_cause: dict[str, float]
    progress: dict[str, Progress]


class EarlierRun(TypedDict):
    """Of the same owner and job name."""

    display_id: str
    start: Timestamp
    state: str | None
    held_s: float
    gpus: float | None
    gpu_hours: float | None
    used_pct: float | None
    unused_gpu_hours: float | None
    energy_j: float | None
    progress: dict[str, Progress] | None


class RequestLine(TypedDict):
    """One line of the request for the job's next run."""

    line: str  # ready to paste, such as `#SBATCH --gres=gpu:3`
    option: str  # such as `--gres=gpu:3`
    replaces: str | None  # such as `gpu:4`; null for a line that is new, or stays
    scope: str | None  # such as `for each node`
    is_changed: bool


class Nodes(TypedDict):
    expected: int
    reported: int
    missing: list[str]
    partial: list[str]
    left: list[str]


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
    unused_gpu_hours: float | None
    unused_by_cause: dict[str, float] | None


class Stall(TypedDict):
    start: Timestamp
    end: Timestamp
    is_under_way: bool  # at the last reading, which is then its end


class JobStall(Stall):
    length_s: float
    gpu_count: int
    node_count: int


class Slowdown(TypedDict):
    """A lasting drop, part-way through the job."""

    figure: Literal["util_pct", "power_w"]
    start: Timestamp
    length_s: float
    before: float
    after: float


class Verdict(TypedDict):
    kind: Literal["good", "poor", "failed", "unknown"]
    text: str


class Gpu(GpuFigures):
    node: str
    held_s: float
    coverage_pct: float
    measured_from: Timestamp
    measured_to: Timestamp
    stalled_s: float | None
    stalls: list[Stall]
    unused_s: float | None
    unused_s_by_cause: dict[str, float] | None  # without those that are 0


class JobProcess(Process):
    node: str
    uuid: str | None  # its GPU's


Severity = Literal["info", "warning", "critical"]
# How much the rules could judge. "short" is a job under advice_after.
AdviceBasis = Literal["all", "some", "none", "short"]


class Advice(TypedDict):
    rule: str
    severity: Severity
    text: str  # its wording in one paragraph
    headline: str | None
    evidence: str | None
    remedy: str | None
    change: str | None
    link: str | None
    gpu_hours: float | None  # that it concerns


class JobSummary(TypedDict):
    schema: int
    verdict: Verdict | None  # null until it has been judged
    totals: Totals
    simulated: bool
    final: bool
    revision: str | None  # of a stored summary: it changes whenever what that says does
    updated_at: Timestamp
    source: Literal["parts", "record", "jobstats"]
    user_supplied: bool | None  # the sampler ran as the job's owner, who could forge its figures
    job: Job
    nodes: Nodes
    host: Host | None
    footprint: Footprint | None
    gpus: list[Gpu]
    processes: list[JobProcess]
    steps: list[Step]
    phases: list[Phase]
    progress: dict[str, Progress] | None
    stalls: list[JobStall]
    idle: IdleSpells | None
    slowdown: Slowdown | None
    advice: list[Advice]
    advice_basis: AdviceBasis | None
    next_request: list[RequestLine]  # empty unless the advice changes the request
    earlier_runs: list[EarlierRun]  # the newest first
    notes: list[str]


def job_of(
    facts: JobFacts,
    *,
    scheduler: str,
    cluster: str,
    raw_id: str,
    restart: int | None,
    user: str,
    uid: int,
    partition: str | None,
    held_s: float,
) -> Job:
    return Job(
        scheduler=scheduler,
        cluster=cluster,
        id=raw_id,
        display_id=facts.display_id or raw_id,
        array_id=facts.array_id,
        restart=restart,
        user=user,
        uid=uid,
        name=facts.name,
        account=facts.account,
        partition=partition,
        state=facts.state,
        submit=to_rfc3339(facts.submit) if facts.submit else None,
        start=to_rfc3339(facts.start or 0),
        end=to_rfc3339(facts.end) if facts.end else None,
        held_s=round(held_s, 3),
        suspended_s=facts.suspended_s,
        qos=facts.qos,
        time_limit_s=facts.time_limit_s,
        exit_code=facts.exit_code,
        interactive=facts.interactive,
        parent_id=facts.parent_id,
        slots=facts.slots,
        policy=None,
    )


def to_rfc3339(epoch_s: float) -> Timestamp:
    moment = datetime.fromtimestamp(epoch_s, timezone.utc)
    precision = "milliseconds" if moment.microsecond else "seconds"
    return Timestamp(moment.isoformat(timespec=precision).replace("+00:00", "Z"))


def from_rfc3339(text: str) -> float:
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
