"""Time slowed by power or heat: by each cause's counter, or else its bit in a momentary mask."""

import math
from typing import NamedTuple

from gpu_metrics.devices.gpu import MAX_LAG_S, Levels, Span
from gpu_metrics.devices.nvidia.counters import NS_PER_S, Field, Increase
from gpu_metrics.devices.polling import POLLED, poll_span

FAR_FROM_LIMIT = "without time at the power cap while power was far below it"
_POWER_CAP_ID, _SOFTWARE_THERMAL_ID = 74, 75
# The hardware's slowdown, and its two named causes.
_SLOWDOWN_BITS = 0x08 | 0x40 | 0x80
# Of the power limit.
_NEAR_SHARE, _IDLE_SHARE = 0.85, 0.15
# No more time can be capped than was busy, but for rounding and the samples' lag.
_SLACK_SHARE = 0.1
# A poll can miss the bursts that meet the cap, so one that met it speaks for this long.
_NEAR_FOR_S = 60.0


class Cause(NamedTuple):
    bit: int
    fields: tuple[Field, ...]


class Draw(NamedTuple):
    """What the GPU did over a reading's time, as far as that is known."""

    power_w: float | None
    limit_w: float | None
    util_pct: float | None


def _later_ids(driver: tuple[int, ...]) -> tuple[list[int], list[int], list[int]]:
    """Software thermal, hardware thermal and power brake. Other drivers use these ids otherwise."""
    if driver >= (580, 82):
        return [269], [270], [271]
    if driver >= (575,):
        return [251], [252], [253]
    return [], [], []


def _cause(bit: int, *ids: int) -> Cause:
    return Cause(bit, tuple(Field(number, 2 * NS_PER_S) for number in ids))


class Throttling:
    def __init__(self, driver: tuple[int, ...]) -> None:
        software_ids, hardware_ids, brake_ids = _later_ids(driver)
        self._cap = _cause(0x04, _POWER_CAP_ID)
        self._brake = _cause(0x80, *brake_ids)
        self._heat = (
            _cause(0x20, _SOFTWARE_THERMAL_ID, *software_ids),
            _cause(0x40, *hardware_ids),
        )
        # The hardware's slowdown for any reason. No driver counts it.
        self._slowdown = _cause(0x08)
        self.fields = [f for cause in (self._cap, self._brake, *self._heat) for f in cause.fields]
        self._last_s: float | None = None
        self._near_limit_s = -math.inf

    def read(
        self, now_s: float, increases: dict[Field, Increase], mask: int | None, draw: Draw
    ) -> Levels:
        since_s, self._last_s = self._last_s, now_s
        if since_s is None or now_s <= since_s:
            return {}

        def share_of(cause: Cause) -> Span | None:
            counted_ns, over_s = max(
                (increases[field] for field in cause.fields if field in increases), default=(0, 0)
            )
            is_slowed_now = bool((mask or 0) & cause.bit)
            # A counter that stands still while its bit is set is not believed.
            if over_s and (counted_ns or not is_slowed_now):
                return Span(now_s, over_s, min(counted_ns / NS_PER_S / over_s, 1))
            return None if mask is None else poll_span(since_s, now_s, is_slowed_now, POLLED)

        cap = share_of(self._cap)
        if cap and cap.value and not self._was_near_limit(cap, draw):
            cap = cap._replace(value=0, estimated_by=FAR_FROM_LIMIT)
        power = _longest(cap, share_of(self._brake))
        heat = _longest(*map(share_of, self._heat))
        is_slowed_otherwise = (mask or 0) & _SLOWDOWN_BITS == self._slowdown.bit
        either = _longest(power, heat, share_of(self._slowdown) if is_slowed_otherwise else None)
        return {
            "throttled": [either] if either else [],
            "throttled_power": [power] if power else [],
            "throttled_thermal": [heat] if heat else [],
        }

    def _was_near_limit(self, cap: Span, draw: Draw) -> bool:
        """Some GPUs count time at the cap while they draw a third of it."""
        now_s, capped_share = cap.end_s, cap.value
        power_w, limit_w, util_pct = draw
        if power_w is None or limit_w is None:
            return True
        busy_share = 1 if util_pct is None else util_pct / 100
        # Newer GPUs give a second's mean, which for a load in bursts is below the bursts' power.
        if capped_share <= busy_share + _SLACK_SHARE + MAX_LAG_S / cap.duration_s:
            idle_w = _IDLE_SHARE * limit_w
            power_w = max(power_w, idle_w + (power_w - idle_w) / max(busy_share, capped_share))
        if power_w >= _NEAR_SHARE * limit_w:
            self._near_limit_s = now_s
        return now_s - self._near_limit_s <= _NEAR_FOR_S


def _longest(*spans: Span | None) -> Span | None:
    """Causes overlap, so they are not added. A cause that was only polled makes it an estimate."""
    known = [span for span in spans if span]
    if not known:
        return None
    longest = max(known, key=lambda span: span.value)
    methods = (span.estimated_by for span in (longest, *known))
    return longest._replace(estimated_by=next(filter(None, methods), None))
