"""Doctor's checks of the site's policy. A site that has none hears nothing of it."""

import pwd
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from gpu_metrics.admin.doctor.result import CheckResult, failed, noted, passed
from gpu_metrics.admin.install.policy import TIMER
from gpu_metrics.admin.install.trust import is_beyond_users
from gpu_metrics.base import clock, units
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.waiting import in_time
from gpu_metrics.config.settings import Settings
from gpu_metrics.policy.casebook import Casebook
from gpu_metrics.policy.mailer import Mailer
from gpu_metrics.policy.settings import Policy, load_policy
from gpu_metrics.store.layout import STORE_TIMEOUT_S, clusters_in

_LATE_AFTER_S = 1800


def check_policy(settings: Settings) -> Iterator[CheckResult]:
    try:
        policy = load_policy(settings)
    except (Failure, OSError) as error:
        remedy = "Mend that file. No job is warned or cancelled meanwhile, and all are measured."
        yield failed("policy", describe(error), remedy)
        return
    if policy is None:
        return
    yield passed("policy", _in_words(policy))
    if not is_beyond_users(policy.file):
        text = f"somebody other than root can change {policy.file}, and so have jobs cancelled"
        yield noted("policy", text, "Keep it where only root can write.")
    if policy.enforce and settings.mode != "always":
        text = f"with `mode: {settings.mode}`, a user can avoid the policy by not being measured"
        yield noted("policy", text, f"To prevent that, set `mode: always` in {settings.file}.")
    if settings.caller_reads_all_jobs():
        # The checks of the store tell of its faults.
        with suppress(Failure, OSError):
            yield _check_passes(settings)
    if unknown := sorted(name for name in policy.exempt.users if not _is_user(name)):
        text = f"this host knows no user {units.some_of(unknown)}, whom the policy exempts"
        yield noted("policy", text, f"Check the spelling in {policy.file}.")
    try:
        Mailer(settings).check()
    except Failure as failure:
        text = f"warnings from this host would reach only jobs' output: {failure}"
        yield noted(
            "policy", text, "If this is the policy's host, set the mail keys in config.yaml."
        )


def _in_words(policy: Policy) -> str:
    rules = policy.rules_for(None, interactive=False)
    warn, cancel = units.duration(rules.warn_after_s), units.duration(rules.cancel_after_s)
    text = (
        f"idle jobs are warned after {warn}" if rules.warn_after_s else "idle jobs are not warned"
    )
    text += f", and cancelled after {cancel}" if rules.cancel_after_s else ", and not cancelled"
    if set(policy.rules.values()) != {rules}:
        text += "; some jobs have rules of their own"
    return text if policy.enforce else f"it only logs; with `enforce: true`, {text}"


def _check_passes(settings: Settings) -> CheckResult:
    last_at = in_time(partial(_last_pass_at, settings), STORE_TIMEOUT_S, settings.store)
    remedy = f"On one host, run `gpu-metrics install policy`, and see that {TIMER.name} runs."
    if last_at is None:
        return noted("policy", "no pass has been made yet", remedy)
    age_s = max(clock.epoch_s() - last_at, 0)
    text = f"the last pass began {units.duration(age_s)} ago"
    return passed("policy", text) if age_s < _LATE_AFTER_S else noted("policy", text, remedy)


def _last_pass_at(settings: Settings) -> float | None:
    store = settings.store_for_reading()
    books = (Casebook(store, cluster) for cluster in clusters_in(store))
    passes = (book.last_pass(dry_run=is_dry) for book in books for is_dry in (False, True))
    return max((last["at"] for last in passes if last), default=None)


def _is_user(name: str) -> bool:
    with suppress(KeyError):
        return name.isdecimal() or bool(pwd.getpwnam(name))
    return False
