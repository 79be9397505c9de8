"""Advice on one run."""

from gpu_metrics.advice.conditions import matches
from gpu_metrics.advice.findings import findings, in_order
from gpu_metrics.advice.rules import RuleBook
from gpu_metrics.advice.stall import stalled_s
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobSummary


def add_advice(
    summary: JobSummary, parts: list[NodePart], book: RuleBook, advice_after_s: float
) -> None:
    """Also fills in the two things that the rules define: what is interactive, and a stall."""
    job = summary["job"]
    if matches(job["name"] or "", book.interactive_names) or matches(
        job["partition"] or "", book.interactive_partitions
    ):
        job["interactive"] = True
    timelines = [
        (gpu["timeline"], part["updated_at"] - part["measured_from"])
        for part in parts
        for gpu in part["gpus"]
    ]
    for gpu, timeline in zip(summary["gpus"], timelines, strict=True):
        gpu["stalled_s"] = stalled_s(*timeline, book.stall)
        if gpu["stalled_s"] is None:
            reason = "it needs the job's own utilization, memory activity and power"
            gpu["unavailable"] = {**gpu["unavailable"], "stalled_s": reason}
    if job["held_s"] < advice_after_s:
        summary["advice_basis"] = "short"
    else:
        found, summary["advice_basis"] = findings(summary, book)
        summary["advice"] = in_order(found)
