"""Host lists, such as gpu[01-04,09],big1, as Slurm and Flux write them."""

import itertools
import re


def expand_ranges(text: str) -> list[str]:
    """The numbers in `0-2,07`, with their leading zeros."""
    numbers: list[str] = []
    for item in text.split(","):
        first, _, last = item.partition("-")
        numbers += (str(n).zfill(len(first)) for n in range(int(first), int(last or first) + 1))
    return numbers


def expand(hostlist: str) -> list[str]:
    hosts: list[str] = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^]]*\])+", hostlist):
        pieces = re.split(r"\[([^]]*)\]", pattern)
        choices = [expand_ranges(piece) if n % 2 else [piece] for n, piece in enumerate(pieces)]
        hosts += map("".join, itertools.product(*choices))
    return hosts
