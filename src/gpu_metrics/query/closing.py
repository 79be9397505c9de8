"""The few lines at the end of a job's output, from whatever is there within a few seconds."""

from collections.abc import Callable
from pathlib import Path

from gpu_metrics.base import clock
from gpu_metrics.base.waiting import wait_until
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.config.spec import Spec
from gpu_metrics.finish.outcome import Outcome
from gpu_metrics.model.merge import merge, newest_per_node
from gpu_metrics.model.summary import JobFacts, from_rfc3339
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.query.folders import folders_of
from gpu_metrics.query.stored import pick_run, runs_of_job
from gpu_metrics.report.render import render_closing_lines
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.schedulers.api import Scheduler

WAIT_S = 3.0
POLL_S = 0.03


def from_sampler(
    job_id: str, sampler: SamplerFolder, ask_for_reading: Callable[[], object], declined_file: Path
) -> str:
    """On one of the job's nodes, before the job has ended. They cover that node alone."""
    deadline_s = clock.monotonic_s() + WAIT_S
    stale = sampler.read_checkpoint()
    stale_at = stale["updated_at"] if stale else 0
    ask_for_reading()

    def declined() -> str:
        return declined_file.read_text().strip() if declined_file.exists() else ""

    def is_fresh() -> bool:
        part = sampler.read_checkpoint()
        return bool(part and part["updated_at"] > max(part["measured_from"], stale_at))

    wait_until(lambda: bool(declined()) or is_fresh(), deadline_s, POLL_S)
    if reason := declined():
        return _not_measured(job_id, reason)
    part = sampler.read_checkpoint()
    outcome = Outcome(merge([part], JobFacts(), final=False), [part]) if part else None
    return _lines(job_id, outcome, load_settings())


def from_store(scheduler: Scheduler, job_id: str, partition: str) -> str:
    """As the job's owner, after it has ended. They cover every node."""
    settings = load_settings()
    if reason := settings.why_unmeasured(Spec(), partition):
        return _not_measured(job_id, reason)
    deadline_s = clock.monotonic_s() + WAIT_S
    while True:
        run = pick_run(runs_of_job(folders_of(scheduler, settings, own_only=True), job_id))
        outcome = None
        if run and run.archived:
            outcome = Outcome(run.archived.summary, run.archived.sources()[0])
        elif run:
            outcome = Outcome(merge(run.parts, JobFacts(), final=False), newest_per_node(run.parts))
        if (
            outcome
            and from_rfc3339(outcome.summary["updated_at"]) < clock.epoch_s() - MAX_CLOCK_SKEW_S
        ):
            outcome = None  # An earlier job with this id.
        if (outcome and _is_whole(outcome)) or clock.monotonic_s() > deadline_s:
            return _lines(job_id, outcome, settings)
        clock.sleep(POLL_S)


def _is_whole(outcome: Outcome) -> bool:
    summary, parts = outcome
    all_are_in = not summary["nodes"]["missing"] and all(part["final"] for part in parts)
    return summary["final"] or all_are_in


def _lines(job_id: str, outcome: Outcome | None, settings: Settings) -> str:
    if outcome and any(part["updated_at"] > part["measured_from"] for part in outcome.parts):
        return render_closing_lines(job_id, *outcome, settings)
    return f"gpu-metrics: no figures yet; for the report, run: gpu-metrics show {job_id}\n"


def _not_measured(job_id: str, reason: str) -> str:
    return f"gpu-metrics: job {job_id} was not measured: {reason}\n"
