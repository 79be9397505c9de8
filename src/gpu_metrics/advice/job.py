"""Advice on one run."""

from gpu_metrics.advice.findings import findings, in_order
from gpu_metrics.advice.rules import RuleBook
from gpu_metrics.model.summary import JobSummary


def add_advice(summary: JobSummary, book: RuleBook, advice_after_s: float) -> None:
    """It sets `advice` and `advice_basis`, and nothing else."""
    if summary["job"]["held_s"] < advice_after_s:
        summary["advice_basis"] = "short"
    else:
        found, summary["advice_basis"] = findings(summary, book)
        summary["advice"] = in_order(found)
