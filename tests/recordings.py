"""Reads the recordings of real GPUs in JimZeyuYang/GPU_Power_Benchmark, under plotting/data."""

import csv
from datetime import datetime
from itertools import groupby


def utilization_steps(folder, name):
    """What the real driver reported: seconds from the start, and each new value. It ends at 0."""
    with open(folder / f"gpu-power-benchmark/{name}-gpudata.csv") as file:
        _, *rows = csv.reader(file)
    times = [datetime.strptime(row[0], "%Y/%m/%d %H:%M:%S.%f") for row in rows]
    polls = [
        ((at - times[0]).total_seconds(), int(row[1])) for at, row in zip(times, rows, strict=True)
    ]
    steps = [next(alike) for _, alike in groupby(polls, key=lambda poll: poll[1])]
    return [*steps, (polls[-1][0], 0)]


def kernels_s(folder, name):
    """By the program's own clock. It alternates a kernel with a pause, and notes each change."""
    _, *lines = (folder / f"gpu-power-benchmark/{name}-timestamps.csv").read_text().split()
    changes_us = sorted(set(map(int, lines)))
    return (
        sum(end - start for start, end in zip(changes_us[::2], changes_us[1::2], strict=False))
        / 1e6
    )


def power_polls_mw(folder, name):
    """Seconds from the start, and the driver's answer."""
    with open(folder / f"gpu-power-benchmark/{name}-gpudata.csv") as file:
        _, *rows = csv.reader(file)
    times = [datetime.strptime(row[0], "%Y/%m/%d %H:%M:%S.%f") for row in rows]
    return [
        ((at - times[0]).total_seconds(), [round(1000 * float(row[5]))])
        for at, row in zip(times, rows, strict=True)
    ]
