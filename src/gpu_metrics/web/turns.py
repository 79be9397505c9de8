"""Gives each request what a command has: the process to itself, a fresh start, and an end.

The queries keep some state for the whole process: the chosen cluster, which a federated job
changes, the site's rules, and the warnings that are told only once. So requests take turns, as
they do under Passenger. A server has one user, and Python runs one thread at a time.
"""

import contextvars
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from gpu_metrics.advice.rule_reader import site_rules
from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.waiting import NoAnswer, in_time
from gpu_metrics.query.cluster import choose_cluster
from gpu_metrics.schedulers import registry
from gpu_metrics.store.layout import STORE_TIMEOUT_S
from gpu_metrics.store.mount import doubt_about
from gpu_metrics.web import pages
from gpu_metrics.web.trouble import Trouble, settings_unread, store_down

T = TypeVar("T")

# Apache, in front of Open OnDemand, gives up after 60 s.
PAGE_TIMEOUT_S = 50
# A call that hangs is left behind in its thread, and an open page would add one at each update.
MAX_STUCK_CALLS = 8

_turn = threading.Lock()
_threads = threading.BoundedSemaphore(MAX_STUCK_CALLS)


def in_turn(view: Callable[[], T]) -> T:
    if not _turn.acquire(timeout=PAGE_TIMEOUT_S):
        raise _too_slow()
    try:
        with _as_new_process():
            _look_at_store()
            try:
                return _in_thread(view, PAGE_TIMEOUT_S, "the page")
            except NoAnswer:
                raise _too_slow() from None
    finally:
        _turn.release()


@contextmanager
def _as_new_process() -> Iterator[None]:
    handlers, level, cluster = log.logger.handlers, log.logger.level, registry.chosen_cluster()
    site_rules.cache_clear()
    log.warn_once.cache_clear()
    log.divert_to(pages.warnings().append)
    try:
        yield
    finally:
        log.send_to(*handlers, level=level)
        choose_cluster(cluster)


def _look_at_store() -> None:
    """A hung mount is named soon. One that has gone is only noted: a view has other sources."""
    try:
        settings = _in_thread(pages.settings, STORE_TIMEOUT_S, "The folder of config.yaml")
    except NoAnswer as silence:
        raise settings_unread(str(silence)) from None

    def look() -> None:
        # The view will meet the same fault, if it needs the store.
        with suppress(Failure, OSError):
            doubt = doubt_about(settings.store_for_reading())
            pages.note_store_doubt(doubt, is_gone=bool(doubt) and not settings.store.is_dir())

    try:
        _in_thread(look, STORE_TIMEOUT_S, f"the store {settings.store}")
    except NoAnswer as silence:
        raise store_down(str(silence)) from None


def _in_thread(work: Callable[[], T], timeout_s: float, whom: str) -> T:
    if not _threads.acquire(blocking=False):
        raise store_down(f"{MAX_STUCK_CALLS} earlier requests are still waiting for it")
    # Flask keeps the request there.
    context = contextvars.copy_context()

    def counted() -> T:
        try:
            return context.run(work)
        finally:
            _threads.release()

    return in_time(counted, timeout_s, whom)


def _too_slow() -> Trouble:
    return Trouble(
        503,
        "The page took too long",
        f"It was not ready in {PAGE_TIMEOUT_S:g} s. The store or the scheduler may be slow to "
        "answer, or the period may hold too many jobs.",
        "Try again in a few minutes, or choose a shorter period.",
    )
