"""The figures of the fleet page, from one look at its period and one at the period before."""

import os
from datetime import date

from gpu_metrics.config.settings import Settings, user_name
from gpu_metrics.query.rollup import Selection, Survey, surveyed
from gpu_metrics.query.suspects import suspects_in
from gpu_metrics.report.fleet.figures import GROUP_KEYS, Fleet, PeriodSums
from gpu_metrics.report.fleet.period import Period
from gpu_metrics.schedulers import registry

WORST_RUNS = 100
_MOST_UNUSED = "-unused_gpu_hours"


def survey_fleet(settings: Settings, selection: Selection, *, is_simulated: bool = False) -> Fleet:
    """The selection's `until` must not be in the future."""
    period = Period(selection.since, selection.until)
    with surveyed(settings, selection) as survey:
        now = _sums(survey, period, is_simulated)
        over_time = survey.roll_up([period.step]).groups
        worst_runs = survey.runs(_MOST_UNUSED, WORST_RUNS).rows
        suspects = [row for row in suspects_in(survey, settings).rows if row["level"] != "none"]
    earlier = period.before()
    selection = selection._replace(since=max(earlier.since, 0), until=earlier.until)
    with surveyed(settings, selection) as survey:
        before = _sums(survey, earlier, is_simulated)
    return Fleet(
        now=now,
        before=before,
        over_time=over_time,
        worst_runs=worst_runs,
        suspects=suspects,
        cluster=registry.chosen_cluster(),
        own_user=None if settings.caller_reads_all_jobs() else user_name(os.getuid()),
        is_simulated=is_simulated,
    )


def _sums(survey: Survey, period: Period, is_simulated: bool) -> PeriodSums:
    first = survey.roll_up(["day"], limit=1, sort="day")
    return PeriodSums(
        period=period,
        total=first.total,
        groups={key: survey.roll_up([key], sort=_MOST_UNUSED).groups for key in GROUP_KEYS},
        first_day=date.fromisoformat(first.groups[0]["day"]) if first.groups else None,
        # A simulated centre has no scheduler to ask, and so that is no gap.
        gaps=[] if is_simulated else survey.gaps,
    )
