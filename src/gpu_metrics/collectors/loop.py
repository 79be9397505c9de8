"""The one collection loop: collect, deliver in chunks, retry, and stop between batches."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.ticker import Ticker
from gpu_metrics.collectors.api import Context, Fatal, Payload, ResumePoint, Sink, log

_LONGEST_WAIT_S = 600

Batch = Callable[[], Iterable[Payload | ResumePoint]]


class Undelivered(Failure):
    """The sink has failed every attempt."""


class Retries(NamedTuple):
    most: int
    first_wait_s: float

    def wait(self, failures: int, problem: str, ticker: Ticker) -> bool:
        """Whether to try again. A signal cuts the wait short, and that try is the last."""
        if failures > self.most or ticker.is_stopped:
            return False
        wait_s = min(self.first_wait_s * 2 ** min(failures - 1, 20), _LONGEST_WAIT_S)
        log.warning(f"{problem}; trying again in {wait_s:g} s")
        ticker.sleep(wait_s)
        return True


class Outbox:
    def __init__(self, sink: Sink, chunk_bytes: int, retries: Retries, ticker: Ticker) -> None:
        """With `chunk_bytes` 0, a chunk has no limit."""
        self._sink, self._chunk_bytes, self._ticker = sink, chunk_bytes, ticker
        self.retries = retries
        self.sent = 0
        self.clear()

    def clear(self) -> None:
        self._records: list[Payload] = []
        self._size_bytes = 0

    def add(self, record: Payload) -> None:
        size_bytes = len(record.as_json()) + 1
        is_full = 0 < self._chunk_bytes < self._size_bytes + size_bytes
        # One class at a time, so that a sink with a place for each cannot fail halfway.
        if self._records and (is_full or type(record) is not type(self._records[0])):
            self.flush()
        self._records.append(record)
        self._size_bytes += size_bytes

    def flush(self) -> None:
        failures = 0
        while self._records:
            try:
                self._sink.write(self._records)
            except Fatal:
                self.clear()
                raise
            except Exception as error:
                failures += 1
                problem = f"the sink failed: {describe(error)}"
                if not self.retries.wait(failures, problem, self._ticker):
                    raise Undelivered(problem) from None
            else:
                self.sent += len(self._records)
                self.clear()


def run(batch: Batch, context: Context, outbox: Outbox) -> bool:
    """Whether the last pass was whole. In a loop, one that fails is followed by the next."""
    for _ in [None] if context.is_once else context.ticker.ticks(context.interval_s):
        context.problems = outbox.sent = 0
        try:
            _pass(batch, context, outbox)
        except Fatal as error:
            context.report(str(error))
            return False
        except Exception as error:
            log.debug("where it failed", exc_info=True)
            context.report(describe(error))
            is_whole = False
        else:
            log.info(f"records sent: {outbox.sent}")
            is_whole = not context.problems
        if context.is_once or context.ticker.is_stopped:
            return is_whole
    return True


def _pass(batch: Batch, context: Context, outbox: Outbox) -> None:
    failures = 0
    while True:
        outbox.clear()
        try:
            for item in batch():
                if isinstance(item, Payload):
                    outbox.add(item)
                    continue
                outbox.flush()
                if not context.is_dry_run:
                    item.save()
                    log.debug("the resume point has moved")
                if context.ticker.is_stopped:
                    return
            outbox.flush()
            return
        except Undelivered:
            raise
        except Fatal:
            outbox.flush()
            raise
        except (Failure, OSError) as error:
            failures += 1
            if not outbox.retries.wait(failures, describe(error), context.ticker):
                raise
