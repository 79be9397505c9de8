"""A GPU's clock while at work, against its own highest and against its peers'."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import median_high

_Numbers = dict[str, float]


def add_clock_figures(models_and_numbers: Iterable[tuple[str | None, _Numbers]]) -> None:
    by_model = defaultdict(list)
    for model, gpu in models_and_numbers:
        if gpu.get("sm_clock_busy_mhz") and not _is_held_back(gpu):
            by_model[model].append(gpu)
    for alike in by_model.values():
        usual_mhz = median_high(gpu["sm_clock_busy_mhz"] for gpu in alike)
        for gpu in alike:
            if top_mhz := gpu.get("sm_clock_max_mhz"):
                gpu["clock_pct"] = round(100 * gpu["sm_clock_busy_mhz"] / top_mhz, 3)
            if len(alike) > 1:
                gpu["others_clock_mhz"] = usual_mhz
                gpu["clock_to_others_pct"] = round(100 * gpu["sm_clock_busy_mhz"] / usual_mhz, 3)


def _is_held_back(gpu: _Numbers) -> bool:
    """By heat, or by drawing all that it may. Its clock then says nothing more."""
    is_at_limit = gpu.get("power_max_w", 0) >= 0.9 * gpu.get("power_limit_w", math.inf)
    is_capped = is_at_limit and gpu.get("throttled_power_pct", 0) >= 10
    return is_capped or gpu.get("throttled_thermal_pct", 0) >= 10
