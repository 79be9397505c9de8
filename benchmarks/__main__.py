"""Every benchmark, or those named: .venv-bench/bin/python -m benchmarks [NAME...]

It prints the results for docs/reference/performance.md, and exits 1 if a target is missed.
"""

import os
import platform
import re
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    accuracy,
    ageing,
    causes,
    cluster,
    cost,
    driver_lock,
    earlier_runs,
    index,
    marks,
    packs,
    policy,
    sick_nodes,
    store,
    web,
    wide_job,
)

BENCHMARKS = {
    "cost": cost,
    "ageing": ageing,
    "accuracy": accuracy,
    "driver-lock": driver_lock,
    "causes": causes,
    "marks": marks,
    "earlier-runs": earlier_runs,
    "cluster": cluster,
    "wide-job": wide_job,
    "store": store,
    "index": index,
    "packs": packs,
    "sick-nodes": sick_nodes,
    "policy": policy,
    "web": web,
}


def main(names):
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"There is no benchmark {min(unknown)}; give {', '.join(BENCHMARKS)}.")
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = processor[1] if processor else platform.machine()
    print(f"{os.cpu_count()} cores of {machine}, Python {platform.python_version()}\n")
    print("| What | Ours | Beside | Result | Target | |\n|---|---|---|---|---|---|")
    has_missed = False
    for name in names or BENCHMARKS:
        with tempfile.TemporaryDirectory(prefix="gpu-metrics-bench.") as folder:
            for row in BENCHMARKS[name].rows(Path(folder)):
                print(row, flush=True)
                has_missed |= row.is_met is False
    sys.exit(has_missed)


main(sys.argv[1:])
