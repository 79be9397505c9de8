"""Gets records to a sink: in chunks, through retries, and past those that it refuses."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.ticker import Ticker
from gpu_metrics.collectors.api import Fatal, PartlyRefused, Payload, Refused, Sink, log

_LONGEST_WAIT_S = 600

# Gets the records and the receiver's reason, and returns once they are safe.
SetAside = Callable[[Sequence[Payload], str], None]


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


@dataclass(kw_only=True)
class LogProbe(Payload):
    """A record so plain that a receiver which refuses it refuses everything."""

    gpu_metrics_probe: int = 1


class MetricProbe(LogProbe):
    is_metric = True


class Outbox:
    def __init__(
        self, sink: Sink, chunk_bytes: int, retries: Retries, ticker: Ticker, set_aside: SetAside
    ) -> None:
        """With `chunk_bytes` 0, a chunk has no limit."""
        self._sink, self._chunk_bytes, self._ticker = sink, chunk_bytes, ticker
        self._set_aside = set_aside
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
        chunks = deque([self._records] if self._records else [])
        self.clear()
        failures = 0
        while chunks:
            try:
                self._advance(chunks)
            except (Fatal, Undelivered):
                raise
            except Exception as error:
                failures += 1
                problem = f"the sink failed: {describe(error)}"
                if not self.retries.wait(failures, problem, self._ticker):
                    raise Undelivered(problem) from None
            else:
                failures = 0

    def _advance(self, chunks: deque[list[Payload]]) -> None:
        """Delivers the first chunk, halves it, or sets its one record aside."""
        first = chunks[0]
        reason = self._refusal_of(first)
        if reason is None:
            chunks.popleft()
        elif len(first) > 1:
            chunks.popleft()
            chunks.extendleft([first[len(first) // 2 :], first[: len(first) // 2]])
        else:
            # A wrong address or key can be answered like a bad record. So the record is to blame
            # only if the receiver takes something else straight afterwards.
            if len(chunks) > 1 and self._refusal_of(chunks[1]) is None:
                del chunks[1]
            else:
                self._probe(is_metric=first[0].is_metric)
            self._keep(chunks.popleft(), reason)

    def _refusal_of(self, records: list[Payload]) -> str | None:
        """None if they need not be sent again."""
        try:
            self._sink.write(records)
        except Refused as refusal:
            return str(refusal)
        except PartlyRefused as refusal:
            # To find out which, those that it took would have to be sent again.
            self._keep(records, str(refusal))
        else:
            self.sent += len(records)
        return None

    def _probe(self, *, is_metric: bool) -> None:
        try:
            self._sink.write([MetricProbe() if is_metric else LogProbe()])
        except Refused as refusal:
            raise Failure(f"it refuses even a test record: {refusal}") from None

    def _keep(self, records: list[Payload], reason: str) -> None:
        try:
            self._set_aside(records, reason)
        except (Failure, OSError) as error:
            raise Undelivered(f"{reason}; nothing can be set aside: {describe(error)}") from None
