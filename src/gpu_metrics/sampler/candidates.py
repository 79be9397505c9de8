"""Which GPUs to report, where the job's numbers lead to others than those it was given.

Both sets are read. The given ones count, unless the processes on them show otherwise.
"""

from gpu_metrics.model.allocation import Allocation, HeldGpu
from gpu_metrics.sampler.gpu import GpuRecorder
from gpu_metrics.sampler.link import SchedulerLink

_CHOSE_OTHERWISE = "the program did not choose its GPUs by the numbers that it was given"


def candidates(allocation: Allocation) -> list[HeldGpu]:
    given = allocation["gpus"]
    uuids = {held["uuid"] for held in given}
    return given + [held for held in allocation["numbered_gpus"] or () if held["uuid"] not in uuids]


def recorders_to_report(
    allocation: Allocation, recorders: list[GpuRecorder], link: SchedulerLink
) -> tuple[list[GpuRecorder], list[str]]:
    """Of one for each candidate, in their order. With the note that the choice needs."""
    numbered_uuids = {held["uuid"] for held in allocation["numbered_gpus"] or ()}
    if not numbered_uuids:
        return recorders, []
    given, only_numbered = (
        recorders[: len(allocation["gpus"])],
        recorders[len(allocation["gpus"]) :],
    )
    only_given = [recorder for recorder in given if recorder.uuid not in numbered_uuids]
    if _weight(only_numbered) > _weight(only_given):
        numbered = [recorder for recorder in recorders if recorder.uuid in numbered_uuids]
        return numbered, [link.numbering_note(follows_numbers=True)]
    if any(recorder.has_seen_job() for recorder in only_given):
        for held in allocation["gpus"]:
            held["number"], held["why_unnumbered"] = None, _CHOSE_OTHERWISE
    return given, [link.numbering_note(follows_numbers=False)]


def _weight(recorders: list[GpuRecorder]) -> tuple[int, int]:
    """The job's own processes speak for a set of GPUs. Failing those, others' speak against it."""
    with_job = sum(recorder.has_seen_job() for recorder in recorders)
    with_others = sum(recorder.has_seen_others() for recorder in recorders)
    return with_job, -with_others
