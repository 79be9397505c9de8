"""What simulated programs do to their GPUs: a healthy one, and one for each cause of waste."""

from typing import NamedTuple

from gpu_metrics.model.unused import Wait


class LoadStretch(NamedTuple):
    share: float  # of the run's length
    util_pct: float | None  # None where the GPU could not be read
    wait: Wait | None = None
    phase: str | None = None
    is_stalled: bool = False


Program = tuple[LoadStretch, ...]

_EPOCH = (LoadStretch(0.23, 95), LoadStretch(0.01, 10, "writing"))

HEALTHY: Program = (LoadStretch(0.03, 0), *_EPOCH * 4, LoadStretch(0.01, 0))
STEADY: Program = (LoadStretch(0.02, 0), LoadStretch(0.98, 88))
IDLE: Program = (LoadStretch(1, 0),)
FEW_WORKERS: Program = (LoadStretch(0.03, 0), LoadStretch(0.97, 36, "workers"))
SLOW_READS: Program = (
    LoadStretch(0.04, 0),
    *(LoadStretch(0.2, 42, "reading"), LoadStretch(0.12, 70)) * 3,
)
LATE_START: Program = (LoadStretch(0.4, 0), LoadStretch(0.6, 92))
EARLY_END: Program = (LoadStretch(0.02, 0), LoadStretch(0.53, 91), LoadStretch(0.45, 0))
HANG: Program = (
    LoadStretch(0.02, 0),
    LoadStretch(0.33, 93),
    LoadStretch(0.65, 100, is_stalled=True),
)
CRASH: Program = (LoadStretch(0.6, 0), LoadStretch(0.4, 70))
SESSION: Program = (
    LoadStretch(0.05, 0),
    *(LoadStretch(0.08, 60), LoadStretch(0.17, 0)) * 3,
    LoadStretch(0.2, 0),
)
PHASED: Program = (
    LoadStretch(0.22, 0, phase="load data"),
    LoadStretch(0.68, 93, phase="train"),
    LoadStretch(0.1, 55, phase="evaluate"),
)
# A job with one slow GPU: that one is always busy, and the others wait for it.
SLOWEST: Program = (LoadStretch(0.03, 0), LoadStretch(0.97, 98))
WAITING: Program = (LoadStretch(0.03, 0), LoadStretch(0.97, 62, "slower_gpu"))
UNREAD: Program = (LoadStretch(0.02, 0), LoadStretch(0.28, 88), LoadStretch(0.7, None))
