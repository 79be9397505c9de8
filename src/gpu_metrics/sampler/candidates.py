"""Which GPUs to report, where the job's numbers lead to others than those it was given.

Both sets are read. The given ones count, unless the processes on them show otherwise.
"""

from gpu_metrics.model.allocation import Allocation, HeldGpu
from gpu_metrics.sampler.gpu import GpuRecorder

_CAUSE = "CUDA_VISIBLE_DEVICES leads to other GPUs here than those that Slurm gave the job."
AS_GIVEN = f"{_CAUSE} Nothing showed that the job went there, so the figures are of Slurm's."
AS_NUMBERED = f"{_CAUSE} Programs here follow that variable, and so do the figures."


def candidates(allocation: Allocation) -> list[HeldGpu]:
    given = allocation["gpus"]
    uuids = {held["uuid"] for held in given}
    return given + [held for held in allocation["numbered_gpus"] or () if held["uuid"] not in uuids]


def watches_to_report(
    allocation: Allocation, watches: list[GpuRecorder]
) -> tuple[list[GpuRecorder], list[str]]:
    """Of one for each candidate, in their order. With the note that the choice needs."""
    numbered_uuids = {held["uuid"] for held in allocation["numbered_gpus"] or ()}
    if not numbered_uuids:
        return watches, []
    given, only_numbered = watches[: len(allocation["gpus"])], watches[len(allocation["gpus"]) :]
    only_given = [watch for watch in given if watch.uuid not in numbered_uuids]
    if _weight(only_numbered) > _weight(only_given):
        return [watch for watch in watches if watch.uuid in numbered_uuids], [AS_NUMBERED]
    return given, [AS_GIVEN]


def _weight(watches: list[GpuRecorder]) -> tuple[int, int]:
    """The job's own processes speak for a set of GPUs. Failing those, others' speak against it."""
    return sum(map(GpuRecorder.has_seen_job, watches)), -sum(
        map(GpuRecorder.has_seen_others, watches)
    )
