"""The energy counter against the power gauge.

The counter includes the CPU on a GH200, and is plainly wrong on some cards. But polls of the gauge
are a noisy witness of a load in bursts, so they must disagree by more than chance allows.
"""

import math

from gpu_metrics.devices.gpu import Reading
from gpu_metrics.devices.polling import FROM_POWER, MAX_POLLED_S

METHOD = f"{FROM_POWER}, which the energy counter contradicted"
WRONG_GAUGE = "the power gauge contradicted the energy counter and the power limit"
_WRONG_BY_SHARE = 0.2
# From here the GPU is polled often and at uneven times, so that no load can keep step with it.
_SUSPECT_BY_SHARE = 0.15
_STANDARD_ERRORS = 4
_LEAST_S, _LEAST_POLLS = 3.0, 4
# Of the power limit: the most that a GPU draws on average, and at an instant.
_MAX_MEAN_SHARE, _MAX_INSTANT_SHARE = 1.25, 2.0
# Over less, the counter's own steps make its mean uneven.
_STEADY_S = 2.0
_PLAINLY_CHANGED_FACTOR = 1.5


class EnergyWitness:
    def __init__(self) -> None:
        self.is_counter_wrong = self.is_gauge_wrong = self.is_suspicious = False
        self.rejected = 0
        self._limit_w: float | None = None
        self._counted_j = self._polled_j = self._compared_s = 0.0
        self._squared_w2_s = self._squared_s2 = 0.0
        self._lowest_poll_w, self._highest_poll_w = math.inf, 0.0
        self._lowest_counted_w, self._highest_counted_w = math.inf, 0.0

    def amend(self, reading: Reading) -> None:
        self._limit_w = reading.peaks.get("power_limit_w", self._limit_w)
        polled_w = reading.peaks.get("power_max_w")
        is_spike = polled_w and self._limit_w and polled_w > _MAX_INSTANT_SHARE * self._limit_w
        if polled_w and (is_spike or self.is_gauge_wrong):
            self.rejected += not self.is_gauge_wrong
            del reading.peaks["power_max_w"]
            polled_w = None
        spans = reading.levels.get("power_w", [])
        if self.is_counter_wrong:
            reading.levels["power_w"] = [
                span._replace(value=polled_w, estimated_by=METHOD)
                for span in spans
                if polled_w and span.duration_s <= MAX_POLLED_S
            ]
        elif polled_w:
            for span in spans:
                self._compare(span.value, polled_w, span.duration_s)

    def judge(self, busy_pct: float | None) -> float | None:
        """On finding the counter wrong, the factor that corrects the energy so far."""
        if self.is_counter_wrong or self.is_gauge_wrong or not self._counted_j:
            return None
        counted_w, polled_w = self._counted_j / self._compared_s, self._polled_j / self._compared_s
        gap_w = abs(counted_w - polled_w)
        self.is_suspicious = gap_w > _SUSPECT_BY_SHARE * polled_w
        if gap_w <= max(_WRONG_BY_SHARE * polled_w, self._chance_w(counted_w, polled_w, busy_pct)):
            return None
        if self._is_gauge_the_wrong_one(counted_w, polled_w):
            self.is_gauge_wrong, self.is_suspicious = True, False
            return None
        self.is_counter_wrong = True
        return polled_w / counted_w

    def _compare(self, counted_w: float, polled_w: float, duration_s: float) -> None:
        if duration_s > MAX_POLLED_S:
            return
        self._counted_j += counted_w * duration_s
        self._polled_j += polled_w * duration_s
        self._compared_s += duration_s
        self._squared_w2_s += polled_w**2 * duration_s
        self._squared_s2 += duration_s**2
        self._lowest_poll_w = min(self._lowest_poll_w, polled_w)
        self._highest_poll_w = max(self._highest_poll_w, polled_w)
        if duration_s >= _STEADY_S:
            self._lowest_counted_w = min(self._lowest_counted_w, counted_w)
            self._highest_counted_w = max(self._highest_counted_w, counted_w)

    def _chance_w(self, counted_w: float, polled_w: float, busy_pct: float | None) -> float:
        """How far the mean of the polls can be from the truth by chance."""
        polls = self._compared_s**2 / self._squared_s2
        if self._compared_s < _LEAST_S or polls < _LEAST_POLLS:
            return math.inf
        seen_w = math.sqrt(max(self._squared_w2_s / self._compared_s - polled_w**2, 0))
        # Every poll may have missed the bursts. At worst they go from idle to the limit.
        busy_share = 0.5 if busy_pct is None else min(busy_pct / 100, 1)
        swing_w = max((self._limit_w or 2 * counted_w) - self._lowest_poll_w, polled_w / 2)
        unseen_w = swing_w * math.sqrt(busy_share * (1 - busy_share))
        return _STANDARD_ERRORS * max(seen_w, unseen_w) / math.sqrt(polls)

    def _is_gauge_the_wrong_one(self, counted_w: float, polled_w: float) -> bool:
        if self._limit_w and polled_w > _MAX_MEAN_SHARE * self._limit_w >= counted_w:
            return True
        has_load_changed = (
            self._highest_counted_w > _PLAINLY_CHANGED_FACTOR * self._lowest_counted_w
        )
        return has_load_changed and self._lowest_poll_w == self._highest_poll_w
