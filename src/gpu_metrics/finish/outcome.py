"""A run's summary, together with what it was made from."""

from collections.abc import Iterable
from typing import NamedTuple

from gpu_metrics.model.merge import merge, newest_per_node
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobFacts, JobSummary
from gpu_metrics.report.advice import advise
from gpu_metrics.report.render import render
from gpu_metrics.store.archive import archive, archived_run_of
from gpu_metrics.store.layout import UserFolder


class Outcome(NamedTuple):
    summary: JobSummary
    parts: list[NodePart]


def summarize(
    parts: Iterable[NodePart], facts: JobFacts, advice_after_s: float, *, final: bool
) -> Outcome:
    parts = newest_per_node(parts)
    summary = merge(parts, facts, final=final)
    summary["advice"] = advise(summary, advice_after_s)
    return Outcome(summary, parts)


def conclude(
    user: UserFolder,
    parts: list[NodePart],
    facts: JobFacts,
    advice_after_s: float,
    notes: Iterable[str] = (),
) -> Outcome:
    """Store a finished run. If it was stored before, what was known then is kept."""
    earlier = archived_run_of(user, parts[0], facts.submit)
    if earlier:
        earlier_parts, earlier_facts = earlier.sources()
        parts = earlier_parts + parts
        known_now = {fact: value for fact, value in facts._asdict().items() if value is not None}
        facts = earlier_facts._replace(**known_now)
    outcome = summarize(parts, facts, advice_after_s, final=True)
    outcome.summary["notes"] += notes
    archive(user, outcome.summary, outcome.parts, facts, render("text", *outcome), earlier)
    return outcome
