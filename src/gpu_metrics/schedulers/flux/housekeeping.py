"""Copies ended jobs from the KVS to the site's store. It may run as root, on the user's data.

python -m gpu_metrics.schedulers.flux.housekeeping JOB_ID...
"""

import pwd
import sys
from contextlib import suppress

from gpu_metrics.base import clock, log
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.files import make_folder
from gpu_metrics.base.text import printable
from gpu_metrics.base.waiting import wait_until
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.devices.gpu import MAX_POWER_W
from gpu_metrics.finish.duties import STORE
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.finish.pipeline import EndedRun
from gpu_metrics.finish.site_store import SiteFinisher
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import Allocation, JobRun, unidentified_gpu
from gpu_metrics.model.part import GpuFigures, GpuPart, NodePart
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.report.render import FORMATS, render
from gpu_metrics.sampler.unmeasured import unmeasured_part
from gpu_metrics.schedulers.ending import Ending
from gpu_metrics.schedulers.flux import ids
from gpu_metrics.schedulers.flux.instance import Instance, connected
from gpu_metrics.schedulers.flux.job import FluxJob, ShellNode
from gpu_metrics.schedulers.flux.record import facts_at_end, read_entries
from gpu_metrics.store.open_runs import OpenRun

SUPPLIED = "Flux gives the GPUs and the time. The other figures were supplied by the job's owner."


def copy_to_store(instance: Instance, job_id: int, settings: Settings) -> None:
    # The eventlog reaches the KVS a moment after housekeeping starts.
    if not wait_until(lambda: bool(instance.job(job_id).facts.end), clock.monotonic_s() + 2):
        raise Failure("it has not ended")
    job = instance.job(job_id)
    if not job.gpu_nodes or settings.mode == "off":
        return
    notes = [SUPPLIED]
    entries = read_entries(instance, job, lambda line: notes.append(f"Left out: {line}."))
    run = job.run(_primary_gid(job.uid))
    parts = []
    for node in job.gpu_nodes:
        if entry := entries.get(node.name):
            if _is_plausible(entry["part"], node, job):
                parts.append(_as_flux_knows_it(entry["part"], run, node))
            else:
                notes.append(f"Left out: the part of {node.name}, which does not fit the job.")
    facts = facts_at_end(job, entries)
    is_measured = bool(parts) and _can_be_rendered(parts, facts, settings)
    if not is_measured:
        # What the job held still counts.
        parts, facts = [_without_figures(run, node, job) for node in job.gpu_nodes], job.facts

    # So that this host remembers the store, and can tell when its mount has gone.
    with suppress(OSError):
        make_folder(settings.state_dir, 0o700)
    open_run = OpenRun.of(run, settings.store_spec())
    if not is_measured:
        settings = settings._replace(on_summary=None)
    if debts := SiteFinisher(settings, Ending()).merge_given(
        open_run, EndedRun(parts, facts, notes)
    ):
        can_be_swept = debts[0].duty != STORE
        raise Failure(
            debts[0].problem + ("; `gpu-metrics sweep` tries it again" if can_be_swept else "")
        )


def _can_be_rendered(parts: list[NodePart], facts: JobFacts, settings: Settings) -> bool:
    """Parts that no sampler wrote can fail in any way, and must not do so for a later reader."""
    try:
        outcome = summarize(parts, facts, settings, final=True)
        for form in FORMATS:
            render(form, *outcome, settings)
    except Exception:
        return False
    return True


def _is_plausible(part: NodePart, node: ShellNode, job: FluxJob) -> bool:
    """The owner can lie about how the GPUs were used, but not about what was held."""
    start, end = job.facts.start or 0, job.facts.end or 0
    times = [part["started_at"], part["measured_from"], part["updated_at"]]
    most_s = end - start + 1
    return (
        times == sorted(times)
        and start - MAX_CLOCK_SKEW_S <= times[0]
        and times[-1] <= min(end + MAX_CLOCK_SKEW_S, times[0] + most_s)
        and len(part["gpus"]) == len(node.gpu_ids)
        and all(_are_plausible(gpu["figures"], most_s) for gpu in part["gpus"])
        and all(min(_unused_amounts(gpu), default=0) >= 0 for gpu in part["gpus"])
    )


def _unused_amounts(gpu: GpuPart) -> list[float]:
    """One below zero would take hours off other people's sums."""
    amounts = list((gpu["waits_s"] or {}).values())
    if stalls := gpu["stalls"]:
        amounts += [stalls["unlisted_s"], stalls["util_pct"]]
    return amounts


def _are_plausible(figures: GpuFigures, most_s: float) -> bool:
    return (
        (figures["sharing"], figures["fraction"]) == ("none", 1)
        and all(value >= 0 for value in figures.values() if isinstance(value, int | float))
        and max(figures["idle_s"] or 0, figures["measured_s"]) <= most_s
        and (figures["util_mean_pct"] or 0) <= 100
        and (figures["energy_j"] or 0) <= MAX_POWER_W * most_s
    )


def _as_flux_knows_it(part: NodePart, run: JobRun, node: ShellNode) -> NodePart:
    return {**part, "job": run, "node": node.name, "clock_step_s": None, "outlived_job": None}


def _without_figures(run: JobRun, node: ShellNode, job: FluxJob) -> NodePart:
    allocation = Allocation(
        schema=formats.ALLOCATION.version,
        job=run,
        node=node.name,
        started_at=job.facts.start or 0,
        simulated=False,
        gpus=[unidentified_gpu("the job left no figures") for _ in node.gpu_ids],
        owner={"root_pid": None, "sluid": None},
        notes=[],
        interval_s=0,
        store=None,
        numbered_gpus=None,
        spare_folder=None,
        cpus=None,
        stall_limits=None,
        slurmd=None,
    )
    return {**unmeasured_part(allocation), "final": True}


def _primary_gid(uid: int) -> int:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_gid
    return uid


def main(names: list[str]) -> int:
    failures = 0
    with connected() as instance:
        for name in names:
            try:
                if (job_id := ids.decode(name)) is None:
                    raise Failure("that is no Flux job id")
                copy_to_store(instance, job_id, load_settings())
            except Exception as error:
                line = f"job {name}: {describe(error)}"
                log.warn(line)
                print(f"gpu-metrics: {printable(line)}", file=sys.stderr)
                failures += 1
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
