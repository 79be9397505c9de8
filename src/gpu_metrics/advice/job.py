"""Advice on one run, and the verdict."""

from gpu_metrics.advice.findings import findings, holds_however_short, in_order
from gpu_metrics.advice.request.job import next_request
from gpu_metrics.advice.rules import RuleBook
from gpu_metrics.base import clock
from gpu_metrics.model.policy_action import ending_in_words, warning_in_words
from gpu_metrics.model.summary import JobSummary, Request, Verdict
from gpu_metrics.model.verdict import failure_of, verdict_of


def add_advice(
    summary: JobSummary, book: RuleBook, advice_after_s: float, request: Request | None = None
) -> None:
    """It sets `advice`, `advice_basis`, `next_request` and `verdict`, and nothing else."""
    found, basis = findings(summary, book)
    if summary["job"]["held_s"] < advice_after_s:
        found, basis = list(filter(holds_however_short, found)), "short"
    summary["advice"], summary["advice_basis"] = in_order(found), basis
    summary["next_request"] = next_request(summary, request, found[0].job) if found else []
    job = summary["job"]
    action = job.get("policy")
    if action and summary["final"]:
        summary["verdict"] = Verdict(kind="failed", text=ending_in_words(action))
    elif action:
        summary["verdict"] = Verdict(kind="poor", text=warning_in_words(action, clock.epoch_s()))
    else:
        summary["verdict"] = verdict_of(
            failure_of(job), summary["totals"], summary["advice"], basis, book.good_used_pct
        )
