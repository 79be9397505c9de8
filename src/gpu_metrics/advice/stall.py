"""A stall: a kernel that spins, as in a hung collective, on a GPU that did real work before."""

from collections.abc import Callable
from functools import cache, lru_cache

from gpu_metrics.advice.conditions import Condition
from gpu_metrics.model.part import Timeline

STALL_FIGURES = ("util_pct", "mem_activity_pct", "power_pct", "lasts_s")
_WORKING_ABOVE_PCT = 50


def stalled_s(timeline: Timeline | None, measured_s: float, stall: list[Condition]) -> float | None:
    """None unless utilization, memory activity and power were all read."""
    if timeline is None:
        return None

    is_busy, is_memory_quiet, is_power_low, is_long = (
        _test_of(figure, tuple(stall)) for figure in STALL_FIGURES
    )
    step_s = timeline["step_s"]
    stretches_s, working_w, working_count, has_readings = [0.0], 0.0, 0, False
    series = (timeline["util_pct"], timeline["mem_activity_pct"], timeline["power_w"])
    for index, (util_pct, activity_pct, power_w) in enumerate(zip(*series, strict=False)):
        is_stalled = False
        if util_pct is not None and activity_pct is not None and power_w is not None:
            has_readings = True
            if is_busy(util_pct) and is_memory_quiet(activity_pct) and working_w > 0:
                is_stalled = is_power_low(100 * power_w * working_count / working_w)
            if util_pct > _WORKING_ABOVE_PCT and not is_stalled:
                working_w, working_count = working_w + power_w, working_count + 1
        if is_stalled:
            # The last slice is not full.
            stretches_s[-1] += max(min(step_s, measured_s - index * step_s), 0)
        elif stretches_s[-1]:
            stretches_s.append(0.0)
    lasting_s = sum(seconds for seconds in stretches_s if is_long(seconds))
    return round(lasting_s, 3) if has_readings else None


@cache
def _test_of(figure: str, stall: tuple[Condition, ...]) -> Callable[[float], bool]:
    """It remembers its answers: a wide job has millions of steps, and few distinct values."""
    conditions = [condition for condition in stall if condition.figure == figure]

    @lru_cache(maxsize=2048)
    def holds(value: float) -> bool:
        return all(condition.holds(value) for condition in conditions)

    return holds
