"""Mails each wasteful user her digest, and the administrators the ranking."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.summary import to_rfc3339
from gpu_metrics.policy.digest_figures import PeriodUse, described, figures_of, worst_jobs
from gpu_metrics.policy.digest_history import Digest, DigestHistory, Tried
from gpu_metrics.policy.digest_period import DigestSpan, period_text
from gpu_metrics.policy.mailer import Mail, Mailer, NotSent
from gpu_metrics.report.escapes import printable_throughout
from gpu_metrics.report.templating import fill

# Besides all who pass the floor.
_RANKED_USERS = 20
_COUNTED_S = 365 * 86400


class Result(NamedTuple):
    # For each user who passes the floor: sent, written, failed, unknown, earlier or unwanted.
    fates: dict[str, str]
    ranking_fate: str
    ranking: str


class _Told(NamedTuple):
    period: DigestSpan
    tried: Tried


class Mailing:
    """One run of the command. Give it a digest of the history to send, or a folder to write in."""

    def __init__(
        self, settings: Settings, period: DigestSpan, floor_gpu_hours: float, place: Digest | Path
    ) -> None:
        self._settings = settings
        self._store = settings.store_for_reading()
        self._period = period
        self._floor_gpu_hours = floor_gpu_hours
        self._mailer = Mailer(settings, place if isinstance(place, Path) else None)
        history = DigestHistory(self._store)
        self._tries = history.tries(place) if isinstance(place, Digest) else None
        digests = sorted(history.digests(), key=lambda digest: digest.period)
        self._earlier = [
            (digest.period, history.tries(digest))
            for digest in digests
            if period.until - _COUNTED_S < digest.period.until and _is_before(digest.period, period)
        ]
        self._figures = figures_of(settings, period)
        self._problems: list[str] = []

    def run(self) -> Result:
        for gap in self._figures.gaps:
            log.warn_once(gap)
        fates = {
            usage.user: self._mail_user(usage)
            for usage in self._figures.usages
            if usage.unused_gpu_hours and usage.unused_gpu_hours >= self._floor_gpu_hours
        }
        ranking = self._filled("digest-ranking", self._ranking(fates))
        to = self._mailer.administrators()
        if not self._tries:
            to = to or ("root",)
        fate = self._deliver(None, lambda: ranking._replace(to=to)) if to else "unwanted"
        return Result(fates, fate, ranking.text)

    def _mail_user(self, usage: PeriodUse) -> str:
        def mail() -> Mail:
            to = self._mailer.addresses_of(usage.user)
            return self._filled("digest", self._letter(usage))._replace(to=to)

        return self._deliver(usage, mail)

    def _deliver(self, usage: PeriodUse | None, make: Callable[[], Mail]) -> str:
        """To that user, or with None to the administrators. Returns the mail's fate."""
        recipient = usage.user if usage else None
        last = self._tries.last(recipient) if self._tries else None
        if last and last.record["state"] == "sent":
            return "earlier"
        if last and last.record["state"] != "failed":
            why = last.record["why"] or "another digest is sending it, or was killed meanwhile"
            self._note(_doubt(recipient, last, why))
            return "unknown"
        try:
            # Before the claim, so that a kill has little time to fall between that and the mail.
            mail = make()
            if not mail.to:
                return "unwanted"
            return self._send_once(usage, mail)
        except Failure as failure:
            self._note(f"no mail went to {_named(recipient)}: {failure}")
            return "failed"

    def _send_once(self, usage: PeriodUse | None, mail: Mail) -> str:
        if not self._tries:
            self._mailer.send(mail)
            return "written"
        if usage:
            told = (usage.unused_gpu_hours, usage.sums["measured_gpu_hours"])
            tried = self._tries.claim(usage.user, *told)
        else:
            tried = self._tries.claim(None, None, None)
        if not tried:
            return "earlier"
        try:
            self._mailer.send(mail)
        except NotSent as fault:
            self._tries.settle(tried, "unknown" if fault.may_have_gone else "failed", str(fault))
            if not fault.may_have_gone:
                raise
            self._note(_doubt(usage.user if usage else None, tried, str(fault)))
            return "unknown"
        self._tries.settle(tried, "sent")
        return "sent"

    def _note(self, problem: str) -> None:
        log.warn(problem)
        self._problems.append(problem)

    def _told(self, user: str) -> list[_Told]:
        """Her mails in the year before, the oldest first."""
        found = ((period, tries.last(user)) for period, tries in self._earlier)
        return [
            _Told(period, last) for period, last in found if last and last.record["state"] == "sent"
        ]

    def _letter(self, usage: PeriodUse) -> dict[str, Any]:
        return {
            "user": usage.user,
            "totals": described(usage.sums, len(usage.rows)),
            "jobs": worst_jobs(usage, self._store, self._figures.has_several_clusters),
            "last": self._last_time(usage, self._told(usage.user)),
            "can_reply": self._settings.mail.mail_reply_to is not None,
        }

    def _last_time(self, usage: PeriodUse, told: list[_Told]) -> dict[str, Any] | None:
        if not told:
            return None
        period, record = told[-1].period, told[-1].tried.record
        unused, measured = record["unused_gpu_hours"], record["measured_gpu_hours"]
        if not unused or not measured:
            return None
        # By the day, since a timer that fires late makes one period longer than the next.
        ratio = (usage.unused_gpu_hours / self._period.length_s) / (unused / period.length_s)
        return {
            "period": _shown(period),
            "unused_gpu_hours": unused,
            "unused_pct": min(100 * unused / measured, 100),
            "change_pct": 100 * (ratio - 1),
            "is_as_long": abs(period.length_s / self._period.length_s - 1) < 0.05,
        }

    def _ranking(self, fates: dict[str, str]) -> dict[str, Any]:
        usages = self._figures.usages
        users = []
        for usage in usages[: max(_RANKED_USERS, len(fates))]:
            told, fate = self._told(usage.user), fates.get(usage.user)
            users.append(
                {
                    "user": usage.user,
                    "totals": described(usage.sums, len(usage.rows)),
                    "last": self._last_time(usage, told),
                    "fate": fate,
                    "told_count": len(told) + (fate in ("sent", "earlier", "written")),
                }
            )
        period = "--since {} --until {}".format(*map(to_rfc3339, self._period))
        return {
            "jobs_command": f"gpu-metrics jobs --all-users --by user {period}",
            "users": users,
            "user_count": len(usages),
            "above_floor_count": len(fates),
            "totals": self._figures.total,
            "gaps": self._figures.gaps,
            "problems": self._problems,
        }

    def _filled(self, name: str, variables: dict[str, Any]) -> Mail:
        common = {"period": _shown(self._period), "floor_gpu_hours": self._floor_gpu_hours}
        context = printable_throughout(variables | common)
        subject, text, html = (
            fill(f"{name}{ending}.j2", context, self._settings.templates_folder)
            for ending in ("-subject.txt", ".txt", ".html")
        )
        return Mail((), " ".join(subject.split()), text, html)


def _is_before(earlier: DigestSpan, period: DigestSpan) -> bool:
    """For the most part: a period that is only written in a folder may overlap the last one."""
    return earlier.since < period.since and 2 * earlier.overlap_s(period) < earlier.length_s


def _named(recipient: str | None) -> str:
    return recipient or "the administrators"


def _doubt(recipient: str | None, tried: Tried, why: str) -> str:
    return (
        f"the mail to {_named(recipient)} may or may not have gone: {why}. "
        f"To have it sent again, remove {tried.file}"
    )


def _shown(period: DigestSpan) -> dict[str, Any]:
    since, until = map(to_rfc3339, period)
    return {"text": period_text(period), "since": since, "until": until}
