"""One question about many runs. For several about one selection, `surveyed` is quicker."""

from collections.abc import Sequence

from gpu_metrics.config.settings import Settings
from gpu_metrics.query.answers import Group, ListedRow, RollUp, Runs
from gpu_metrics.query.selection import GPU_KEYS, KEYS, Selection
from gpu_metrics.query.survey import Survey, surveyed
from gpu_metrics.query.tally import Total

__all__ = [
    "KEYS",
    "Group",
    "ListedRow",
    "RollUp",
    "Runs",
    "Selection",
    "Survey",
    "Total",
    "roll_up",
    "runs",
    "surveyed",
]


def roll_up(
    settings: Settings,
    selection: Selection,
    keys: Sequence[str],
    limit: int | None = None,
    sort: str = "-gpu_hours",
) -> RollUp:
    """`keys` are among KEYS. `time_label` says how days, weeks and months are named."""
    with surveyed(settings, selection, with_gpus=bool(set(keys) & set(GPU_KEYS))) as survey:
        return survey.roll_up(keys, limit, sort)


def runs(
    settings: Settings,
    selection: Selection,
    sort: str = "start",
    limit: int | None = None,
    offset: int = 0,
) -> Runs:
    with surveyed(settings, selection, with_gpus=False) as survey:
        return survey.runs(sort, limit, offset)
