"""What a job's first node does once the parts are in, but for asking Slurm. Usage: STORE"""

import getpass
import json
import os
import sys
from pathlib import Path

from gpu_metrics.base import heap
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.delivery import Owner
from gpu_metrics.finish.site_store import SiteFinisher
from gpu_metrics.schedulers.ending import Ending
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.open_runs import OpenRun

heap.collect_seldom()
root = Path(sys.argv[1])
settings = Settings(store=root, store_user=getpass.getuser(), state_dir=root.with_name("state"))
open_run = OpenRun(UserFolder(settings.store_spec(), "c", os.getuid()), "7", 0)
job = json.loads(next(open_run.path.glob("*.part")).read_bytes())["job"]
reports = root.with_name("reports")
owner = Owner(job | {"uid": os.getuid(), "gid": os.getgid(), "report_dir": str(reports)})
debts = SiteFinisher(settings, Ending()).merge_open_run(open_run, owner)
assert (debts, len(os.listdir(reports))) == ([], 3), debts
