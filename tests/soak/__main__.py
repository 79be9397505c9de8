"""`make soak`: runs the pieces that have not run yet, checks them, and prints the table of all.

It exits 1 if a promise was broken.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from tests.cluster import why_unavailable
from tests.soak.evidence import Evidence
from tests.soak.piece import run_piece
from tests.soak.results import result_of, table


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.soak",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--seed", type=int, default=1, help="the first piece's seed")
    parser.add_argument("--pieces", type=int, default=20, help="how many, with seeds in a row")
    parser.add_argument("--jobs", type=int, default=500, help="the jobs in each piece")
    parser.add_argument("--at-once", type=int, default=24, help="the most jobs in Slurm's queue")
    parser.add_argument(
        "--folder",
        type=Path,
        default="/var/tmp/gpu-metrics-soak",
        help="where each piece's evidence is kept; a piece that is there is only checked again",
    )
    options = parser.parse_args()
    if reason := why_unavailable():
        sys.exit(reason)

    results = []
    with tempfile.TemporaryDirectory(prefix="gpu-metrics-image.") as image:
        for seed in range(options.seed, options.seed + options.pieces):
            folder = options.folder / f"seed-{seed}-of-{options.jobs}"
            if not (folder / "piece.json").exists():
                shutil.rmtree(folder, ignore_errors=True)
                run_piece(seed, options.jobs, folder, Path(image), at_once=options.at_once)
            results.append(result_of(Evidence(folder)))
            lines = [line for each in results[-1]["breaches"].values() for line in each]
            print(f"{folder}: {len(lines)} breaches", *lines, sep="\n  ", flush=True)
    print(f"\n{table(results)}", end="")
    sys.exit(any(any(result["breaches"].values()) for result in results))


if __name__ == "__main__":
    main()
