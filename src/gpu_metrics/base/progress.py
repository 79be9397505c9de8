"""A progress bar on standard error, for work that turns out to take seconds."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

SHOWN_AFTER_S = 1.0


def tracked(items: Sequence[T], label: str) -> Iterator[T]:
    """Nothing is shown unless standard error is a terminal, and nothing is left on it."""
    is_watched = sys.stderr is not None and sys.stderr.isatty()
    shown_at_s = time.monotonic() + SHOWN_AFTER_S
    for done, item in enumerate(items):
        if is_watched and time.monotonic() >= shown_at_s:
            yield from _with_bar(items, done, label)
            return
        yield item


def _with_bar(items: Sequence[T], done: int, label: str) -> Iterator[T]:
    # Slow to load, and seldom needed.
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(label, total=len(items), completed=done)
        for item in items[done:]:
            yield item
            bar.advance(task)
