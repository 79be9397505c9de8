"""The error in mean utilization and energy on the stand-in, whose true load is known."""

import json
import random
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measuring import PROGRAMS, Row
from tests.standin import StandIn, build_library
from tests.truth import window

GPUS_PER_RUN = 16
# The sampler waits for the driver's last step in runs of the first length, but not of the second.
LENGTHS_S = (30, 41, 30, 41, 60)
SHORT_S = 15
POLL_PERIODS_S = (1, 30)


def periodic(gpus, minor, chance, _):
    period_s = chance.choice([1, 2, 0.05 * 200 ** chance.random(), 0.05 * 200 ** chance.random()])
    gpus.set_load(minor, chance.uniform(5, 95), period_s, start=time.time() - chance.uniform(2, 12))


def bursty(gpus, minor, chance, length_s):
    at, is_busy = time.time() - 2, chance.random() < 0.5
    mean_s = {True: chance.uniform(0.2, 2), False: chance.uniform(0.5, 6)}
    while at < time.time() + length_s + 10:
        gpus.set_load(minor, 100 * is_busy, start=at)
        at, is_busy = at + chance.expovariate(1 / mean_s[is_busy]), not is_busy


def _run(folder, seed, length_s):
    """The stand-in, our figures, and each poller's means."""
    chance, home = random.Random(seed), folder / str(seed)
    home.mkdir()
    gpus = StandIn(home / "gpus", range(GPUS_PER_RUN))
    for minor in gpus.cards:
        (periodic, bursty)[minor % 2](gpus, minor, chance, length_s)
    environ = {"LD_LIBRARY_PATH": folder, "NVML_STANDIN_DIR": gpus.folder, "HOME": home}
    job = ["/bin/sh", "-c", f"echo; /bin/sleep {length_s}; echo"]
    options = {"env": environ, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-m", "gpu_metrics", "run", "--output", home, *job]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as ours:
        ours.stdout.readline()
        pollers = [
            subprocess.Popen(
                [
                    sys.executable,
                    PROGRAMS / "poller.py",
                    str(s),
                    str(0.9 * min(s, length_s) * chance.random()),
                ],
                **options,
            )
            for s in POLL_PERIODS_S
        ]
        ours.stdout.readline()
        polled = [json.loads(poller.communicate()[0]) for poller in pollers]
    return gpus, json.loads((home / "summary.json").read_text())["gpus"], polled


def _errors(gpus, ours, polled):
    """For each GPU: our errors and each poller's, in points and in percent."""
    for minor, gpu in enumerate(ours):
        start, end = window(gpu)
        true_pct, true_j = (
            gpus.true_util_pct(minor, start, end),
            gpus.true_energy_j(minor, start, end),
        )
        results = [(gpu["util_mean_pct"], gpu["energy_j"])]
        results += [(means[minor][0], means[minor][1] * (end - start)) for means in polled]
        yield [(abs(pct - true_pct), abs(100 * joules / true_j - 100)) for pct, joules in results]


def rows(folder):
    build_library(folder)
    lengths_s = [*LENGTHS_S, SHORT_S, SHORT_S]
    with ThreadPoolExecutor(len(lengths_s)) as pool:
        futures = []
        for seed, length_s in enumerate(lengths_s):
            futures.append(pool.submit(_run, folder, seed, length_s))
            # So that no two start or end at once.
            time.sleep(2.3)
    errors = [list(_errors(*future.result())) for future in futures]
    long, short = (sum(some, []) for some in (errors[:-2], errors[-2:]))  # noqa: RUF017
    for n, (what, unit, limit) in enumerate(
        [("mean utilization", " points", 0.5), ("energy", "%", 1)]
    ):
        for loads, lengths, target in ((long, "30 to 60 s", limit), (short, f"{SHORT_S} s", None)):
            ours, *pollers = ([pair[n] for pair in of_one] for of_one in zip(*loads, strict=True))
            yield Row(
                f"Error in {what}, {len(loads)} loads of {lengths}: worst (median)",
                _spread(ours, unit),
                "; ".join(
                    f"polling each {period_s} s: {_spread(theirs, unit)}"
                    for period_s, theirs in zip(POLL_PERIODS_S, pollers, strict=True)
                ),
                "",
                f"< {target}{unit}" if target else "",
                max(ours) < target if target else None,
            )


def _spread(errors, unit):
    return f"{max(errors):.2f}{unit} ({statistics.median(errors):.2f})"
