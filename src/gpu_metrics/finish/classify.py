"""Fills in the two fields of a summary that the site's rule book defines. It precedes advice."""

from gpu_metrics.advice.conditions import matches
from gpu_metrics.advice.rules import RuleBook
from gpu_metrics.advice.stall import stalled_s
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobSummary

_NO_STALL_FIGURE = "it needs the job's own utilization, memory activity and power"


def classify(summary: JobSummary, parts: list[NodePart], book: RuleBook) -> None:
    """`parts` are those that the summary was merged from, in that order."""
    job = summary["job"]
    has_session_name = matches(job["name"] or "", book.interactive_names)
    if has_session_name or matches(job["partition"] or "", book.interactive_partitions):
        job["interactive"] = True
    timelines = [
        (gpu["timeline"], part["updated_at"] - part["measured_from"])
        for part in parts
        for gpu in part["gpus"]
    ]
    for gpu, timeline in zip(summary["gpus"], timelines, strict=True):
        gpu["stalled_s"] = stalled_s(*timeline, book.stall)
        if gpu["stalled_s"] is None:
            gpu["unavailable"] = {**gpu["unavailable"], "stalled_s": _NO_STALL_FIGURE}
