"""The one collection loop: collect, deliver, retry, and stop between batches."""

from collections.abc import Callable, Iterable

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.collectors.api import Context, Fatal, Payload, ResumePoint, log
from gpu_metrics.collectors.outbox import Outbox, Undelivered

Batch = Callable[[], Iterable[Payload | ResumePoint]]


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
