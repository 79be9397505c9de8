"""The error of 15 s runs on the stand-in, over square waves of many periods, duties and phases.

Run from the top of the checkout: .venv/bin/python -m benchmarks.accuracy [RUNS]
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.standin import StandIn, build_library
from tests.truth import window

LENGTH_S = 15
GPUS_PER_RUN = 8


def errors_of_one_run(folder, chance):
    gpus = StandIn(folder / "gpus", range(GPUS_PER_RUN))
    for minor in gpus.cards:
        period_s = 0.05 * 80 ** chance.random()
        gpus.set_load(
            minor, chance.uniform(5, 95), period_s, start=time.time() - chance.uniform(2, 6)
        )
    environ = {"LD_LIBRARY_PATH": folder, "NVML_STANDIN_DIR": gpus.folder, "HOME": folder}
    command = ["-m", "gpu_metrics", "run", "--output", folder, "/bin/sleep", str(LENGTH_S)]
    subprocess.run([sys.executable, *command], env=environ, check=True, capture_output=True)
    for minor, gpu in enumerate(json.loads((folder / "summary.json").read_text())["gpus"]):
        yield (
            abs(gpu["util_mean_pct"] - gpus.true_util_pct(minor, *window(gpu))),
            abs(100 * gpu["energy_j"] / gpus.true_energy_j(minor, *window(gpu)) - 100),
        )


def main(runs):
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        build_library(folder)
        errors = [pair for _ in range(runs) for pair in errors_of_one_run(Path(folder), chance)]
    print(f"{len(errors)} loads of {LENGTH_S} s, with periods from 0.05 to 4 s")
    names = ("utilization, points", "energy, percent")
    for name, values in zip(names, zip(*errors, strict=True), strict=True):
        print(f"{name}: median {statistics.median(values):.2f}, worst {max(values):.2f}")


main(int(sys.argv[1]) if sys.argv[1:] else 20)
