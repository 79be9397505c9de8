"""On a Flux job's node: from the parts in its KVS to its memo, its owner's store and her files."""

import math
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpu_metrics.base import log
from gpu_metrics.base.errors import failure_told
from gpu_metrics.base.text import printable
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings, personal_store
from gpu_metrics.finish.duties import RECORD, OwnFilesDuty
from gpu_metrics.finish.outcome import Outcome
from gpu_metrics.finish.personal_store import finish_as_owner
from gpu_metrics.finish.pipeline import Duty, EndedRun, finish_run, revise_alone
from gpu_metrics.model.part import NodePart
from gpu_metrics.report.render import render_closing_lines
from gpu_metrics.schedulers.flux.instance import Instance
from gpu_metrics.schedulers.flux.job import FluxJob
from gpu_metrics.schedulers.flux.record import facts_at_end, post_summary, read_entries
from gpu_metrics.store.ledger import Ledger


@dataclass
class MemoDuty:
    instance: Instance
    job: FluxJob
    settings: Settings

    name = RECORD
    lacking = "no memo"
    patience_s = math.inf

    def deliver(self, outcome: Outcome) -> None:
        post_summary(self.instance, self.job, outcome.summary, self.settings)


def finish_flux_job(instance: Instance, job_id: int, own: NodePart, *, closes_output: bool) -> None:
    """The memo first: Flux refuses it once the job is inactive, and a file system may hang."""
    report_dir = own["job"]["report_dir"]
    if report_dir and closes_output:
        log.divert_to(lambda line: _say(f"gpu-metrics: {printable(line)}\n"))
    settings = Settings()
    with failure_told(log.warn):
        settings = load_settings()
    job = instance.job(job_id)
    entries = read_entries(instance, job, log.warn)
    parts = [own, *(entry["part"] for entry in entries.values())]
    run, ledger = EndedRun(parts, facts_at_end(job, entries)), Ledger()
    duties: list[Duty] = [MemoDuty(instance, job, settings)]
    # If it fails, the second round tries it again, and tells of it.
    finish_run(revise_alone(run, settings), duties, ledger)

    if report_dir:
        duties.append(OwnFilesDuty(Path(report_dir), settings))
    outcome = finish_as_owner(run, personal_store(), duties, settings, ledger)
    if report_dir and closes_output:
        _say(render_closing_lines(outcome.summary["job"]["display_id"], *outcome, settings))


def _say(text: str) -> None:
    """The supervisor may have stopped listening."""
    with suppress(BrokenPipeError):
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
