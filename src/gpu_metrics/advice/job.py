"""Advice on one run."""

from gpu_metrics.advice.findings import findings, in_order, is_about_hardware
from gpu_metrics.advice.rules import RuleBook
from gpu_metrics.model.summary import JobSummary


def add_advice(summary: JobSummary, book: RuleBook, advice_after_s: float) -> None:
    """It sets `advice` and `advice_basis`, and nothing else."""
    found, summary["advice_basis"] = findings(summary, book)
    if summary["job"]["held_s"] < advice_after_s:
        found, summary["advice_basis"] = list(filter(is_about_hardware, found)), "short"
    summary["advice"] = in_order(found)
