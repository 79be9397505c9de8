"""Finds a lasting drop in a job's utilization or power."""

from itertools import accumulate
from statistics import median, quantiles
from typing import NamedTuple

_LEAST_CELLS = 20
# Of the job's working time, on either side of the drop.
_LEAST_SHARE = 0.15


class Drop(NamedTuple):
    cell: int  # the first after it
    cell_count: int  # from there on
    before: float
    after: float


def drop_in(values_by_cell: dict[int, float], at_most_share: float) -> Drop | None:
    """To at most that share of the level before, steadily so on both sides, and to the end."""
    cells, values = list(values_by_cell), list(values_by_cell.values())
    count = len(values)
    if count < _LEAST_CELLS:
        return None
    sums = list(accumulate(values, initial=0.0))

    def fit(split: int) -> float:
        """Highest where two levels leave the least squared error."""
        return sums[split] ** 2 / split + (sums[-1] - sums[split]) ** 2 / (count - split)

    split = max(range(1, count), key=fit)
    earlier, later = values[:split], values[split:]
    if min(len(earlier), len(later)) < _LEAST_SHARE * count:
        return None
    before, after = median(earlier), median(later)
    is_steady = quantiles(later, n=5)[-1] < quantiles(earlier, n=5)[0]
    at_end = median(values[-count // 10 :])
    if not is_steady or max(after, at_end) > at_most_share * before:
        return None
    return Drop(cells[split], len(later), round(before, 1), round(after, 1))
