"""The caller's GPU jobs that the controller holds: waiting, running, or ended minutes ago."""

import os
import re

from gpu_metrics.schedulers.api import JobName, OwnJob
from gpu_metrics.schedulers.slurm.client import commands, fields

# The first names GPUs only where the site accounts for them. The rest are the job's request.
_RESOURCES = ["tres-alloc", "tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task"]
_GPUS = re.compile(r"\b(gpu|shard|mps)\b")


def queued() -> list[OwnJob]:
    columns = ["JobID", "JobArrayID", "State", "SubmitTime", "StartTime", "NodeList", *_RESOURCES]
    jobs = []
    for row in commands.squeue(columns, "--states=all", f"--user={os.getuid()}"):
        is_pending = row["State"] == "PENDING"
        # One that was cancelled while it waited has a start, and no nodes.
        if (is_pending or row["NodeList"]) and any(_GPUS.search(row[n]) for n in _RESOURCES):
            array_id = row["JobArrayID"].partition("_")[0] if "_" in row["JobArrayID"] else None
            start = None if is_pending else fields.epoch(row["StartTime"])
            submit = fields.epoch(row["SubmitTime"]) or 0
            jobs.append(OwnJob(JobName(row["JobID"], array_id=array_id), submit, start))
    return jobs
