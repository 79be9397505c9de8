"""What `show --watch` prints until the job has ended."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpu_metrics.base import clock, log, units
from gpu_metrics.base.text import printable
from gpu_metrics.base.ticker import Ticker
from gpu_metrics.cli.common import tell
from gpu_metrics.cli.screen import window_size
from gpu_metrics.model.summary import from_rfc3339
from gpu_metrics.query.following import POLL_S, Follower
from gpu_metrics.query.show import JobOrArray
from gpu_metrics.report.columns import fit


def watch_in_lines(follower: Follower, job_id: str, ticker: Ticker) -> None:
    """A line on standard error for each piece of news, so that the output is one whole report."""
    told = None
    for _ in _polls(follower, ticker):
        if (line := f"job {job_id}: {_news(follower)}") != told:
            tell(told := line)


def watch_on_screen(
    follower: Follower, job_id: str, ticker: Ticker, report_of: Callable[[JobOrArray], str]
) -> None:
    from rich.console import Console
    from rich.control import Control
    from rich.text import Text

    console = Console(force_terminal=True)
    ticker.tick_on(signal.SIGWINCH)
    shown, report = None, list[str]()
    with _warnings_held_back(), console.screen() as screen:
        for _ in _polls(follower, ticker):
            if follower.found and follower.found is not shown:
                shown, report = follower.found, report_of(follower.found).splitlines()
            console.size = width, height = window_size()
            status = Text(
                printable(f"Watching job {job_id}: {_freshness(follower)}. Ctrl-C stops.")
            )
            head = [line.plain for line in status.wrap(console, width)]
            lines = _fitted([*head, "", *report], width, height)
            console.control(Control.home())
            screen.update(Text("\n".join(lines), no_wrap=True, overflow="crop"))


def _polls(follower: Follower, ticker: Ticker) -> Iterator[None]:
    while not follower.is_over:
        yield
        if not ticker.sleep(POLL_S):
            return
        follower.poll()


def _news(follower: Follower) -> str:
    if follower.remark or not follower.found:
        return str(follower.remark)
    totals = follower.found.summary["totals"]
    if totals["util_mean_pct"] is None:
        return "it has started"
    util = units.percent(totals["util_mean_pct"])
    measured = units.hundredths(totals["measured_gpu_hours"])
    return f"{util} mean utilization in the {measured} GPU-hours measured so far"


def _freshness(follower: Follower) -> str:
    if follower.remark or not follower.found:
        return str(follower.remark)
    age_s = max(clock.epoch_s() - from_rfc3339(follower.found.summary["updated_at"]), 0)
    return f"these figures are {units.duration(round(age_s))} old"


def _fitted(lines: list[str], width: int, height: int) -> list[str]:
    if len(lines) > height > 1:
        lines[height - 1 :] = [f"No room for {len(lines) - height + 1} more lines"]
    return [fit(line, width).rstrip() for line in lines]


@contextmanager
def _warnings_held_back() -> Iterator[None]:
    """On the screen, the next frame would wipe them out."""
    warnings: dict[str, None] = {}
    log.divert_to(warnings.setdefault)
    try:
        yield
    finally:
        log.divert_to(tell)
        for line in warnings:
            tell(line)
