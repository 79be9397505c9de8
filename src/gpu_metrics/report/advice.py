"""What the job's owner should change. No rule speaks on unknown or thin figures."""

from collections.abc import Iterator

from gpu_metrics.model.summary import Advice, Gpu, JobSummary
from gpu_metrics.report import units

MIN_COVERAGE_PCT = 80
UNUSED_BELOW_PCT = 1
LOW_UTILIZATION_PCT = 25


def advise(summary: JobSummary, advice_after_s: float) -> list[Advice]:
    job = summary["job"]
    if job["held_s"] < advice_after_s:
        return []
    # While it was suspended, the load may have been another job's.
    judged = [] if job["suspended_s"] else [gpu for gpu in summary["gpus"] if _is_well_seen(gpu)]
    unused = [gpu for gpu in judged if _is_unused(gpu)]
    used = [gpu for gpu in judged if not _is_unused(gpu)]
    sees_all = len(judged) == len(summary["gpus"]) and not summary["nodes"]["missing"]
    return [
        *_hardware_errors(summary["gpus"]),
        *_unused_gpus(unused, len(used), sees_all),
        *(_low_utilization(used) if sees_all else ()),
    ]


def label(gpu: Gpu) -> str:
    return f"{units.short_uuid(gpu['uuid'])} on {gpu['node']}"


def _is_well_seen(gpu: Gpu) -> bool:
    return gpu["util_mean_pct"] is not None and gpu["coverage_pct"] >= MIN_COVERAGE_PCT


def _is_unused(gpu: Gpu) -> bool:
    is_always_idle = (gpu["idle_s"] or 0) >= 0.999 * gpu["measured_s"]
    return is_always_idle and (gpu["util_mean_pct"] or 0) < UNUSED_BELOW_PCT


def _hardware_errors(gpus: list[Gpu]) -> Iterator[Advice]:
    if faulty := [label(gpu) for gpu in gpus if gpu["ecc_uncorrected"]]:
        yield Advice(
            rule="hardware-errors",
            severity="critical",
            text=f"Uncorrected memory errors struck {units.some_of(faulty)}. "
            "Check this job's results, and tell the cluster's administrators.",
        )


def _unused_gpus(unused: list[Gpu], used_count: int, sees_all: bool) -> Iterator[Advice]:
    if not unused:
        return
    if not sees_all:
        remedy = "Check that the program uses every GPU that the job asks for."
    elif used_count:
        remedy = f"Ask for {units.count(used_count, 'GPU')}, or make the program use them all."
    else:
        remedy = "Check that the program was built for GPUs, or submit it without any."
    names = units.some_of([label(gpu) for gpu in unused])
    yield Advice(
        rule="unused-gpus",
        severity="warning",
        text=f"{units.count(len(unused), 'GPU')} did no work: {names}. {remedy}",
    )


def _low_utilization(used: list[Gpu]) -> Iterator[Advice]:
    if not used:
        return
    mean_pct = sum(gpu["util_mean_pct"] or 0 for gpu in used) / len(used)
    if mean_pct < LOW_UTILIZATION_PCT:
        yield Advice(
            rule="low-utilization",
            severity="warning",
            text=f"The GPUs in use were busy for only {units.percent(mean_pct)} of the time. "
            "Look for slow data loading, work on the CPU, or too small a batch.",
        )
