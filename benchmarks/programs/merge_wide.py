"""What a job's first node does once the parts are in, but for asking Slurm. Usage: STORE NODES"""

import os
import sys
from pathlib import Path

from gpu_metrics.base import heap
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.delivery import report_names, write_reports
from gpu_metrics.finish.outcome import conclude
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.open_runs import OpenRun

heap.collect_seldom()
settings = Settings(store=Path(sys.argv[1]))
open_run = OpenRun(UserFolder(settings.store_for_reading(), "c", os.getuid()), "7", 0)
files = open_run.read()
outcome = conclude(open_run.user, list(files.values()), JobFacts(state="COMPLETED"), settings)
write_reports(
    outcome, settings, settings.store.parent / "reports", report_names(outcome.summary["job"])
)
open_run.remove(list(files))
assert outcome.summary["totals"]["gpus"] == 8 * int(sys.argv[2])
