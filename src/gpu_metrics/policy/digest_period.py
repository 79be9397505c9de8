"""Which period a digest covers, so that no two digests overlap and none leaves a hole."""

import time
from collections.abc import Sequence
from typing import NamedTuple

# A timer that was off for longer has not been late. Its old jobs are no longer news.
_MAX_PERIODS_MISSED = 2


class DigestSpan(NamedTuple):
    """In whole epoch seconds. It has the runs that ended from `since` on, and before `until`."""

    since: int
    until: int

    @property
    def length_s(self) -> int:
        return self.until - self.since

    def overlap_s(self, other: "DigestSpan") -> int:
        return max(min(self.until, other.until) - max(self.since, other.since), 0)


def period_for(asked: DigestSpan, earlier: Sequence[DigestSpan], *, catch_up: bool) -> DigestSpan:
    """One of `earlier` if they cover most of what is asked, and else a new one beside them.

    With `catch_up`, a new one reaches back to the end of the last.
    """
    free = max(_uncovered(asked, earlier), key=lambda span: span.length_s, default=None)
    if free is None or 2 * free.length_s < asked.length_s:
        return max(earlier, key=lambda span: (_likeness(span, asked), span.until))
    last_until = max((span.until for span in earlier if span.until <= free.since), default=None)
    if last_until is None or not catch_up:
        return free
    is_late = free.since - last_until < _MAX_PERIODS_MISSED * asked.length_s
    return DigestSpan(last_until, free.until) if is_late else free


def _uncovered(asked: DigestSpan, earlier: Sequence[DigestSpan]) -> list[DigestSpan]:
    covered = sorted(span for span in earlier if span.overlap_s(asked))
    starts = [asked.since, *(span.until for span in covered)]
    ends = [*(span.since for span in covered), asked.until]
    return [DigestSpan(start, end) for start, end in zip(starts, ends, strict=True) if start < end]


def _likeness(span: DigestSpan, asked: DigestSpan) -> float:
    """All that share half of the shorter one count alike, so that the newest of them is taken."""
    return min(span.overlap_s(asked) / min(span.length_s, asked.length_s), 0.5)


def period_text(period: DigestSpan) -> str:
    """In local time, such as `22 Jun to 29 Jun 2026`, with the hours if it is short."""
    since, until = time.localtime(period.since), time.localtime(period.until)
    # One that ends at midnight has nothing of that day.
    if period.length_s >= 2 * 86400:
        until, hours = time.localtime(period.until - 1), ""
    else:
        hours = " %H:%M"
    first = "%-d %b" if since.tm_year == until.tm_year else "%-d %b %Y"
    return f"{time.strftime(first + hours, since)} to {time.strftime('%-d %b %Y' + hours, until)}"
