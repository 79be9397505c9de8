"""Utilization against power and against the SMs' own counters.

Of two sources that disagree, the one that shows less work gives way: nobody may be called idle on
a figure in doubt.
"""

from gpu_metrics.devices.gpu import MAX_LAG_S, Level, Quantity, Reading, mean_of
from gpu_metrics.model.unused import IDLE_BELOW_PCT

FROM_SECOND_SOURCE = "from the SMs' counters, which the driver's samples contradicted"
HIGH_POWER = "the driver showed no load while the GPU drew nearly its power limit"
LOW_ACTIVITY = "the SMs' counters showed far less work than the driver's samples"
LOW_MEMORY_ACTIVITY = "the driver showed less memory traffic than the memory's own counters"
_ACTIVITIES: tuple[Level, ...] = (
    *("sm_active_pct", "sm_occupancy_pct", "tensor_active_pct", "dram_active_pct"),
)
# An idle T4 has been seen at half its limit.
_HIGH_SHARE_OF_LIMIT = 0.75
_MAX_GAP_POINTS = 20
_LEAST_S = 0.5
_MAX_MISMATCH_S = 1.0


class LoadWitness:
    def __init__(self) -> None:
        self.problems: dict[Quantity, str] = {}
        self._is_idleness_in_doubt = False

    def amend(self, reading: Reading, *, is_power_its_own: bool) -> None:
        if not reading.levels.get("util_pct"):
            return
        if reading.second_util:
            self._check_against_counters(reading)
        if is_power_its_own:
            self._check_against_power(reading)

    def _check_against_counters(self, reading: Reading) -> None:
        levels, spans = reading.levels, reading.levels["util_pct"]
        length_s = sum(span.duration_s for span in spans)
        allowed_points = _MAX_GAP_POINTS + 100 * MAX_LAG_S / length_s
        # After polls or a gap, the two are of different times.
        if abs(sum(span.duration_s for span in reading.second_util) - length_s) > _MAX_MISMATCH_S:
            return
        second_pct = mean_of(reading.second_util) or 0
        lead_points = (mean_of(spans) or 0) - second_pct
        if lead_points < -allowed_points:
            levels["util_pct"] = [
                span._replace(value=second_pct, estimated_by=FROM_SECOND_SOURCE, samples=None)
                for span in spans
            ]
        elif lead_points > allowed_points:
            self._drop(reading, LOW_ACTIVITY, *_ACTIVITIES)
        # No share of the bandwidth can be used in less than that share of the time.
        traffic_pct = mean_of(levels.get("mem_activity_pct", []))
        bandwidth_pct = mean_of(levels.get("dram_active_pct", [])) or 0
        if traffic_pct is not None and (
            lead_points < -allowed_points or bandwidth_pct - traffic_pct > allowed_points
        ):
            self._drop(reading, LOW_MEMORY_ACTIVITY, "mem_activity_pct")

    def _check_against_power(self, reading: Reading) -> None:
        spans = reading.levels["util_pct"]
        if (mean_of(spans) or 0) >= IDLE_BELOW_PCT:
            self._is_idleness_in_doubt = False
            return
        limit_w, polled_w = reading.peaks.get("power_limit_w"), reading.peaks.get("power_max_w")
        mean_w = mean_of(reading.levels.get("power_w", []))
        # A shorter stretch goes as the last one did: power lags behind the load.
        if limit_w and polled_w and mean_w and sum(s.duration_s for s in spans) >= _LEAST_S:
            self._is_idleness_in_doubt = min(polled_w, mean_w) >= _HIGH_SHARE_OF_LIMIT * limit_w
        if self._is_idleness_in_doubt:
            self._drop(reading, HIGH_POWER, "util_pct", "mem_activity_pct")

    def _drop(self, reading: Reading, problem: str, *levels: Level) -> None:
        for level in levels:
            reading.levels[level] = []
            self.problems[level] = problem
