"""What a policy would have done to past runs, by the decisions of a real pass."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypedDict

from gpu_metrics.model.summary import HOUR_S, Timestamp, from_rfc3339, to_rfc3339
from gpu_metrics.policy import decision
from gpu_metrics.policy.past_runs import PastRun
from gpu_metrics.policy.settings import Policy


class Trial(NamedTuple):
    """What to try in place of the policy's own settings. None keeps those."""

    cancel_after_s: float
    warn_after_s: float | None = None
    start_grace_s: float | None = None


class ReplayedRun(TypedDict):
    id: str
    restart: int | None
    cluster: str
    user: str
    name: str | None
    partition: str | None
    gpus: float | None
    warned_at: Timestamp
    cancelled_at: Timestamp | None
    freed_gpu_hours: float
    worked_again: bool  # after the idle stretch for which it was cancelled, or first warned
    is_estimate: bool


class ReplayedWindow(TypedDict):
    cancel_after_s: float
    runs: int  # that the policy applies to
    warned: int
    cancelled: int
    worked_again: int  # of those that were cancelled
    freed_gpu_hours: float
    freed_from_worked_again_gpu_hours: float
    estimated_runs: int
    jobs: list[ReplayedRun]


def replay_runs(
    runs: Iterable[PastRun], policy: Policy, trials: Sequence[Trial]
) -> list[ReplayedWindow]:
    touched: list[list[ReplayedRun]] = [[] for _ in trials]
    run_count, estimated_counts = 0, [0] * len(trials)
    for run in runs:
        job = run.summary["job"]
        own_rules = policy.rules_for(job["partition"], interactive=bool(job["interactive"]))
        exemption = policy.exemption(
            user=job["user"],
            uid=job["uid"],
            account=job["account"],
            qos=job["qos"],
            partition=job["partition"],
        )
        if exemption or own_rules.warn_after_s is None:
            continue
        run_count += 1
        for index, trial in enumerate(trials):
            rules = _rules_on_trial(own_rules, trial)
            replayed, is_estimate = _replayed(run, rules)
            estimated_counts[index] += is_estimate
            if replayed:
                touched[index].append(replayed)
    return [
        _window(trial, jobs, run_count, estimated_count)
        for trial, jobs, estimated_count in zip(trials, touched, estimated_counts, strict=True)
    ]


def _rules_on_trial(rules: decision.Rules, trial: Trial) -> decision.Rules:
    warn_after_s = trial.warn_after_s or rules.warn_after_s or trial.cancel_after_s
    if warn_after_s >= trial.cancel_after_s:
        warn_after_s = trial.cancel_after_s / 2
    if trial.start_grace_s is not None:
        rules = rules._replace(start_grace_s=trial.start_grace_s)
    return rules._replace(warn_after_s=warn_after_s, cancel_after_s=trial.cancel_after_s)


def _replayed(run: PastRun, rules: decision.Rules) -> tuple[ReplayedRun | None, bool]:
    """None if it would not have been warned. With whether that is only an estimate."""
    job, warn_after_s = run.summary["job"], rules.warn_after_s or 0
    idle = run.idle(warn_after_s)
    start = from_rfc3339(job["start"])
    past = decision.JudgedRun(start, job["suspended_s"] or 0)
    first_warning, cancel, was_any_spared = None, None, False
    for spell in idle.spells_s:
        lull = decision.Lull("idle", start + spell[0], start + spell[1])
        outcome = decision.play(rules, past, lull)
        worked_again = not (idle.is_under_way and spell is idle.spells_s[-1])
        if outcome.warned_at is not None and first_warning is None:
            first_warning = outcome.warned_at, worked_again
        if outcome.cancelled_at is not None:
            cancel = outcome.cancelled_at, worked_again
            break
        was_any_spared |= spell[1] - spell[0] >= warn_after_s and spell[0] < rules.start_grace_s

    # A stretch is left out only after a longer one on its node, on which the policy acts first.
    could_miss_one = was_any_spared or run.summary["nodes"]["expected"] > 1
    is_estimate = idle.is_estimate or (could_miss_one and idle.unlisted_max_s >= warn_after_s)
    if first_warning is None:
        return None, is_estimate
    gpus = run.summary["totals"]["gpus"]
    return ReplayedRun(
        id=job["display_id"],
        restart=job["restart"],
        cluster=job["cluster"],
        user=job["user"],
        name=job["name"],
        partition=job["partition"],
        gpus=gpus,
        warned_at=to_rfc3339(round(first_warning[0])),
        cancelled_at=to_rfc3339(round(cancel[0])) if cancel else None,
        freed_gpu_hours=round(_held_after_hours(run, cancel[0] - start), 6) if cancel else 0,
        worked_again=(cancel or first_warning)[1],
        is_estimate=is_estimate,
    ), is_estimate


def _held_after_hours(run: PastRun, after_s: float) -> float:
    job, totals = run.summary["job"], run.summary["totals"]
    # A cancel comes only once all the time of any suspension has been waited out.
    held_before_s = after_s - (job["suspended_s"] or 0)
    if not run.summary["nodes"]["left"]:
        return (totals["gpus"] or 0) * max(job["held_s"] - held_before_s, 0) / HOUR_S
    gpus = run.whole_summary()["gpus"]
    return sum(gpu["fraction"] * max(gpu["held_s"] - held_before_s, 0) for gpu in gpus) / HOUR_S


def _window(
    trial: Trial, jobs: list[ReplayedRun], run_count: int, estimated_count: int
) -> ReplayedWindow:
    cancelled = [job for job in jobs if job["cancelled_at"]]
    wronged = [job for job in cancelled if job["worked_again"]]
    # Those that a site must look at come first.
    jobs.sort(key=lambda j: (not j["cancelled_at"], not j["worked_again"], -j["freed_gpu_hours"]))
    return ReplayedWindow(
        cancel_after_s=trial.cancel_after_s,
        runs=run_count,
        warned=len(jobs),
        cancelled=len(cancelled),
        worked_again=len(wronged),
        freed_gpu_hours=round(sum(job["freed_gpu_hours"] for job in cancelled), 6),
        freed_from_worked_again_gpu_hours=round(sum(job["freed_gpu_hours"] for job in wronged), 6),
        estimated_runs=estimated_count,
        jobs=jobs,
    )
