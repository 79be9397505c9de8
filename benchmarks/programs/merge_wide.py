"""What a job's first node does once the parts are in, but for asking Slurm. Usage: STORE NODES

With no parts waiting, it merges the archived run again, as a late node or accounting makes it.
"""

import os
import sys
from pathlib import Path

from gpu_metrics.base import heap
from gpu_metrics.base.files import atomic_file
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.report.render import render, render_in_pieces
from gpu_metrics.store.archive import archive, archived_runs
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.open_runs import OpenRun

heap.collect_seldom()
root = Path(sys.argv[1])
settings = Settings(store=root, state_dir=root.with_name("state"))
user = UserFolder(settings.store_for_reading(), "c", os.getuid())
open_run = OpenRun(user, "7", 0)
files = open_run.read()
earlier = next(iter(archived_runs(user, "7")), None)
parts, facts = earlier.newest_sources() if earlier else ([], JobFacts(state="COMPLETED"))
outcome = summarize([*parts, *files.values()], facts, settings, final=True)
archive(user, *outcome, facts, render("text", *outcome, settings), earlier)
for form in ("text", "json", "html"):
    with atomic_file(root.with_name(f"report.{form}")) as file:
        file.writelines(render_in_pieces(form, *outcome, settings))
open_run.remove(list(files))
assert outcome.summary["totals"]["gpus"] == 8 * int(sys.argv[2])
