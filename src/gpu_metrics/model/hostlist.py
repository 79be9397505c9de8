"""Host lists, such as gpu[01-04,09],big1, as Slurm and Flux write them."""

import itertools
import math
import re
from functools import lru_cache

MAX_HOSTS = 1 << 17


def expand_ranges(text: str) -> list[str]:
    """The numbers in `0-2,07`, with their leading zeros. ValueError if it is no such list."""
    numbers: list[str] = []
    for item in text.split(","):
        first, _, last = item.partition("-")
        _check_count(len(numbers) + int(last or first) - int(first) + 1)
        numbers += (str(n).zfill(len(first)) for n in range(int(first), int(last or first) + 1))
    return numbers


def expand(hostlist: str) -> list[str]:
    """ValueError if it is no host list."""
    return list(_expanded(hostlist))


def count(hostlist: str) -> int:
    return len(_expanded(hostlist))


# Each part of a wide job names the same list.
@lru_cache(maxsize=8)
def _expanded(hostlist: str) -> tuple[str, ...]:
    hosts: list[str] = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^][]*\])+", hostlist):
        pieces = re.split(r"\[([^]]*)\]", pattern)
        choices = [expand_ranges(piece) if n % 2 else [piece] for n, piece in enumerate(pieces)]
        _check_count(len(hosts) + math.prod(map(len, choices)))
        hosts += map("".join, itertools.product(*choices))
    return tuple(hosts)


def _check_count(count: int) -> None:
    if count > MAX_HOSTS:
        raise ValueError(f"a host list has at most {MAX_HOSTS} hosts")
