"""A row of the table, and what a process has used."""

import ctypes
import re
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

PROGRAMS = Path(__file__).with_name("programs")


class Row(NamedTuple):
    what: str
    ours: str
    beside: str = ""
    result: str = ""
    target: str = ""
    is_met: bool | None = None

    def __str__(self):
        verdict = {True: "met", False: "**missed**", None: ""}[self.is_met]
        return f"| {' | '.join([*self[:-1], verdict])} |"


def compared(what, ours, theirs, beside, unit, at_most):
    ratio = ours / theirs
    return Row(
        what,
        f"{figure(ours)} {unit}",
        f"{beside}: {figure(theirs)} {unit}",
        times(ratio),
        f"≤ {times(at_most)}",
        ratio <= at_most,
    )


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(ratio):
    return f"1/{1 / ratio:.0f}" if ratio < 0.2 else f"{ratio:.3g} times"


def cpu_s(pid):
    """Of all its threads, also those that have ended, and of the children that it waited for."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return time.clock_gettime(clock.value) + (int(fields[13]) + int(fields[14])) / 100


def resident_mib(pid, field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def wall_s(command, **options):
    began_s = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)
    return time.perf_counter() - began_s


def medians(repeats, *measures):
    """Taken in turn, so that a change in the machine's speed hits all alike."""
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return [statistics.median(values) for values in zip(*rounds, strict=True)]
