"""A stall: a kernel that spins, as in a hung collective, on a GPU that did real work before."""

from gpu_metrics.advice.conditions import Condition
from gpu_metrics.model.part import Timeline

STALL_FIGURES = ("util_pct", "mem_activity_pct", "power_pct", "lasts_s")
_WORKING_ABOVE_PCT = 50


def stalled_s(timeline: Timeline | None, measured_s: float, stall: list[Condition]) -> float | None:
    """None unless utilization, memory activity and power were all read."""
    if timeline is None:
        return None

    tests = {figure: [test for test in stall if test.figure == figure] for figure in STALL_FIGURES}

    def holds(figure: str, value: float) -> bool:
        for test in tests[figure]:  # noqa: SIM110 - all() is too slow for a wide job's steps
            if not test.holds(value):
                return False
        return True

    step_s = timeline["step_s"]
    stretches_s, working_w, working_count, has_readings = [0.0], 0.0, 0, False
    series = (timeline["util_pct"], timeline["mem_activity_pct"], timeline["power_w"])
    for index, (util_pct, activity_pct, power_w) in enumerate(zip(*series, strict=False)):
        is_stalled = False
        if util_pct is not None and activity_pct is not None and power_w is not None:
            has_readings = True
            if holds("util_pct", util_pct) and holds("mem_activity_pct", activity_pct):
                is_stalled = working_w > 0 and holds(
                    "power_pct", 100 * power_w * working_count / working_w
                )
            if util_pct > _WORKING_ABOVE_PCT and not is_stalled:
                working_w, working_count = working_w + power_w, working_count + 1
        if is_stalled:
            # The last slice is not full.
            stretches_s[-1] += max(min(step_s, measured_s - index * step_s), 0)
        else:
            stretches_s.append(0.0)
    lasting_s = sum(seconds for seconds in stretches_s if holds("lasts_s", seconds))
    return round(lasting_s, 3) if has_readings else None
