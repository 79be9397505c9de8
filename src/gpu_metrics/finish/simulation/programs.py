"""What simulated programs do to their GPUs: a healthy one, and one for each cause of waste."""

from typing import NamedTuple

from gpu_metrics.model.unused import Wait


class Stretch(NamedTuple):
    share: float  # of the run's length
    util_pct: float | None  # None where the GPU could not be read
    wait: Wait | None = None
    phase: str | None = None
    is_stalled: bool = False


Program = tuple[Stretch, ...]

_EPOCH = (Stretch(0.23, 95), Stretch(0.01, 10, "writing"))

HEALTHY: Program = (Stretch(0.03, 0), *_EPOCH * 4, Stretch(0.01, 0))
STEADY: Program = (Stretch(0.02, 0), Stretch(0.98, 88))
IDLE: Program = (Stretch(1, 0),)
FEW_WORKERS: Program = (Stretch(0.03, 0), Stretch(0.97, 36, "workers"))
SLOW_READS: Program = (Stretch(0.04, 0), *(Stretch(0.2, 42, "reading"), Stretch(0.12, 70)) * 3)
LATE_START: Program = (Stretch(0.4, 0), Stretch(0.6, 92))
EARLY_END: Program = (Stretch(0.02, 0), Stretch(0.53, 91), Stretch(0.45, 0))
HANG: Program = (Stretch(0.02, 0), Stretch(0.33, 93), Stretch(0.65, 100, is_stalled=True))
CRASH: Program = (Stretch(0.6, 0), Stretch(0.4, 70))
SESSION: Program = (Stretch(0.05, 0), *(Stretch(0.08, 60), Stretch(0.17, 0)) * 3, Stretch(0.2, 0))
PHASED: Program = (
    Stretch(0.22, 0, phase="load data"),
    Stretch(0.68, 93, phase="train"),
    Stretch(0.1, 55, phase="evaluate"),
)
# A job with one slow GPU: that one is always busy, and the others wait for it.
SLOWEST: Program = (Stretch(0.03, 0), Stretch(0.97, 98))
WAITING: Program = (Stretch(0.03, 0), Stretch(0.97, 62, "slower_gpu"))
UNREAD: Program = (Stretch(0.02, 0), Stretch(0.28, 88), Stretch(0.7, None))
