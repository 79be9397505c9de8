"""What `nodes` finds in simulated clusters with planted faults, and whom it blames wrongly."""

import os
import shutil
from collections import Counter, defaultdict
from unittest.mock import patch

from benchmarks.measuring import Row
from gpu_metrics.config.settings import Settings
from gpu_metrics.query.selection import Selection
from gpu_metrics.query.suspects import suspects
from tests.sick_fleet import Fleet

# Nodes, runs, and seeds that the tests do not use.
SIZES = ((14, 260, range(300, 320)), (64, 3000, range(400, 403)))


def rows(folder):
    for node_count, run_count, seeds in SIZES:
        levels = defaultdict(Counter)
        for seed in seeds:
            root = folder / str(seed)
            fleet = Fleet(root, seed, node_count, run_count)
            truth = {node: ailment for ailment, node in fleet.sick.items()}
            truth[fleet.framed] = "forged errors"
            # No Slurm on PATH: the store has every run.
            with patch.dict(os.environ, PATH="/nowhere"):
                found = suspects(Settings(store=root, readers="everyone"), Selection()).rows
            for row in found:
                levels[truth.get(row["node"], "sound")][row["level"]] += 1
            shutil.rmtree(root)
        for name, counts in sorted(levels.items()):
            what = f"`nodes` on {len(seeds)} clusters of {node_count} nodes: {name}"
            ours = ", ".join(f"{count} {level}" for level, count in counts.most_common())
            yield Row(what, ours)
