"""From the parts in a job's KVS to its memo, the user's store and the report files."""

import sys
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base import log
from gpu_metrics.base.errors import failure_told
from gpu_metrics.base.text import printable
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings, personal_store
from gpu_metrics.finish.delivery import report_names, write_reports
from gpu_metrics.finish.outcome import conclude, summarize
from gpu_metrics.model.merge import merge
from gpu_metrics.model.part import NodePart
from gpu_metrics.report.render import render_closing_lines
from gpu_metrics.schedulers.flux.instance import Instance
from gpu_metrics.schedulers.flux.record import facts_at_end, post_summary, read_entries
from gpu_metrics.store.open_runs import OpenRun


def complete(instance: Instance, job_id: int, own: NodePart, *, closes_output: bool) -> None:
    """The memo first: Flux refuses it once the job is inactive, and a file system may hang."""
    report_dir = own["job"]["report_dir"]
    if report_dir and closes_output:
        log.divert_to(lambda line: _say(f"gpu-metrics: {printable(line)}\n"))
    settings = Settings()
    with failure_told(log.warn):
        settings = load_settings()
    job = instance.job(job_id)
    entries = read_entries(instance, job, log.warn)
    facts = facts_at_end(job, entries)
    parts = [own, *(entry["part"] for entry in entries.values())]
    first = merge(parts, facts, final=True)
    with failure_told(lambda line: log.warn(f"no memo: {line}")):
        post_summary(instance, job, first, settings)

    outcome = None
    with failure_told(lambda line: log.warn(f"the report is not kept: {line}")):
        open_run = OpenRun.of(own["job"], personal_store())
        # Where the nodes share a home, a silent one's last checkpoint stands in for its part.
        checkpoints = open_run.read()
        parts += [part for part in checkpoints.values() if part["node"] not in entries]
        outcome = conclude(open_run.user, parts, facts, settings)
        open_run.remove(list(checkpoints))
    outcome = outcome or summarize(parts, facts, settings, final=True)
    if outcome.summary["nodes"] != first["nodes"]:
        with failure_told(lambda line: log.warn(f"no memo: {line}")):
            post_summary(instance, job, outcome.summary, settings)

    if report_dir:
        with failure_told(lambda line: log.warn(f"no report files: {line}")):
            write_reports(outcome, settings, Path(report_dir), report_names(outcome.summary["job"]))
        if closes_output:
            _say(render_closing_lines(outcome.summary["job"]["display_id"], *outcome, settings))


def _say(text: str) -> None:
    """The supervisor may have stopped listening."""
    with suppress(BrokenPipeError):
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
