"""Whether a job was good, poor or failed. It is good only where its figures show that."""

from collections.abc import Mapping
from typing import Any

from gpu_metrics.base import units
from gpu_metrics.model.policy_action import ending_in_words
from gpu_metrics.model.summary import Advice, AdviceBasis, Job, Verdict
from gpu_metrics.model.unused import used_pct

# As in the built-in advice.yaml, for summaries that were stored with no verdict.
BUILT_IN_GOOD_PCT = 70
FAILURES = {
    "FAILED": "The job failed",
    "OUT_OF_MEMORY": "The job ran out of host memory",
    "TIMEOUT": "The job ran into its time limit",
    "DEADLINE": "The job ran into its deadline",
    "NODE_FAIL": "The job ended when a node failed",
    "BOOT_FAIL": "The job ended when a node failed to boot",
}
_WHY_UNKNOWN = {
    "short": "Too short to judge.",
    "none": "Too little of the job's own GPU use is known to judge it.",
    "some": "No fault found, but not everything could be judged.",
}


def failure_of(job: Job) -> str | None:
    """In a sentence. A session ends with the status of whatever was typed last, or at its limit."""
    if (action := job.get("policy")) and job["end"]:
        return ending_in_words(action)
    state = job["state"] or ""
    if state not in FAILURES or (job["interactive"] and state in ("FAILED", "TIMEOUT")):
        return None
    status, _, signal = (job["exit_code"] or "0").partition(":")
    if state == "FAILED" and signal not in ("", "0"):
        return f"The job was killed by signal {signal}."
    if state == "FAILED" and status != "0":
        return f"The job failed with exit status {status}."
    return f"{FAILURES[state]}."


def verdict_of(
    failure: str | None,
    totals: Mapping[str, Any],
    advice: list[Advice],
    basis: AdviceBasis | None,
    good_pct: float,
) -> Verdict:
    if failure:
        # What is critical is the likeliest reason, whatever took more of its time.
        advice = sorted(advice, key=lambda item: item["severity"] != "critical")
    on_use = _on_use(used_pct(totals), advice, basis, good_pct)
    if not failure:
        return on_use
    has_more = advice or on_use["kind"] != "unknown"
    return Verdict(kind="failed", text=f"{failure} {on_use['text']}" if has_more else failure)


def _on_use(
    pct: float | None, advice: list[Advice], basis: AdviceBasis | None, good_pct: float
) -> Verdict:
    headlines = [f"{item['headline']}." if item["headline"] else item["text"] for item in advice]
    if any(item["severity"] != "info" for item in advice):
        return Verdict(kind="poor", text=headlines[0])
    if pct is None or basis in ("short", "none", None):
        why = _WHY_UNKNOWN.get(
            basis or "", "Only its totals were kept, which is too little to judge."
        )
        return Verdict(kind="unknown", text=headlines[0] if headlines else why)
    if pct < good_pct:
        only = f"Only {units.percent(pct)} of the GPU time was used."
        # A site that has switched off the last rule has asked for no more words than these.
        is_poor = bool(advice) or basis == "all"
        return Verdict(kind="poor" if is_poor else "unknown", text=only)
    if basis == "some":
        return Verdict(kind="unknown", text=_WHY_UNKNOWN[basis])
    good = f"The GPUs were put to good use, for {units.percent(pct)} of the time."
    return Verdict(kind="good", text=" ".join([good, *headlines[:1]]))
