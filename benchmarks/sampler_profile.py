"""Where a wake's time goes, with warm caches: python -m benchmarks.sampler_profile"""

import pstats
import sys
import tempfile
from pathlib import Path

from benchmarks.node import Node

DAYS = 0.1

with tempfile.TemporaryDirectory() as folder, Node(Path(folder), 8) as node:
    sampler, _ = node.start_sampler(DAYS, PROFILE=f"{folder}/profile")
    sampler.stdout.readline()
    pstats.Stats(f"{folder}/profile", stream=sys.stdout).strip_dirs().sort_stats(
        "tottime"
    ).print_stats(32)
