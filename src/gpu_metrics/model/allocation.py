"""What a launcher tells the sampler: one job's GPUs on one node."""

from typing import Any, Literal, TypedDict

from gpu_metrics.model.stalls import StallLimits

Sharing = Literal["none", "mig", "shard", "mps"]


class JobRun(TypedDict):
    """One run of a job, as far as a node knows it without asking the scheduler."""

    scheduler: str
    cluster: str
    id: str
    restart: int
    user: str
    uid: int
    gid: int
    partition: str | None
    nodes: str  # a host list, such as gpu[01-04]
    report_dir: str | None  # chosen by the user; None when no report files are wanted
    work_dir: str | None  # the job's own, which is not made again if it has gone
    array_folder: bool | None  # whether an array's files get a folder of their own in it


class HeldGpu(TypedDict):
    uuid: str | None
    sharing: Sharing
    fraction: float
    problem: str | None  # why there is no UUID
    # By which the job's program knows it. With neither of these two, its place in the list is that.
    number: int | None
    why_unnumbered: str | None


class ProcessOwner(TypedDict):
    """What marks the job's processes: an ancestor or, with none, what the scheduler knows."""

    root_pid: int | None
    sluid: str | None  # a second id, by which the scheduler may name the job's cgroup


class StoreSpec(TypedDict):
    root: str
    owner_uid: int
    owner_gid: int
    reader_gid: int | None
    everyone_reads: bool
    personal: bool | None  # a user's own, which is made when it is first needed


class Allocation(TypedDict):
    schema: int
    job: JobRun
    node: str
    started_at: float  # epoch seconds
    simulated: bool
    gpus: list[HeldGpu]
    # Where the job's CUDA_VISIBLE_DEVICES leads, if that is to others than those it was given.
    numbered_gpus: list[HeldGpu] | None
    owner: ProcessOwner
    notes: list[str]
    interval_s: float
    cpus: int | None  # where the launcher knows how many the job was given here
    stall_limits: StallLimits | None  # the site's, if it has rules of its own
    store: StoreSpec | None
    spare_folder: str | None  # on the node's disk, for copies that outlast a reboot
    # The scheduler's own, for its link in the sampler. Earlier releases fix the key's name.
    slurmd: Any


def whole_gpu(uuid: str, number: int | None = None) -> HeldGpu:
    return HeldGpu(
        uuid=uuid, sharing="none", fraction=1.0, problem=None, number=number, why_unnumbered=None
    )


def unidentified_gpu(problem: str) -> HeldGpu:
    return HeldGpu(
        uuid=None,
        sharing="none",
        fraction=1.0,
        problem=problem,
        number=None,
        why_unnumbered=problem,
    )
