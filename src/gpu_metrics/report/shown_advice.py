"""Advice as it stands beside the lines for the next run."""

from gpu_metrics.model.summary import Advice, JobSummary


def shown_advice(summary: JobSummary) -> list[Advice]:
    """A rule spells its option one way. Slurm may refuse that beside the user's own spelling."""
    changed = [line["option"] for line in summary["next_request"] if line["is_changed"]]
    shown: list[Advice] = []
    for item in summary["advice"]:
        change = item["change"] or ""
        is_of_request = change.startswith("-") and not change.startswith("--dependency")
        if changed and is_of_request and not set(change.split()) <= set(changed):
            item = {**item, "change": None if shown else " ".join(changed)}
        shown.append(item)
    return shown
