"""Rows as Slurm's client returns them."""

import os

from gpu_metrics.model.summary import JobFacts
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow
from tests.scenes import HOUR, JULY_1


def at(hour):
    return JULY_1 + hour * HOUR


def row(raw_id, from_hour, to_hour=None, *, gpus=1, uid=None, token="", **facts):
    known = {"submit": at(from_hour), "start": at(from_hour), "end": to_hour and at(to_hour)}
    facts = JobFacts(**{"state": "COMPLETED" if to_hour else "RUNNING", "cpus": 1} | known | facts)
    return JobRow(
        raw_id,
        os.getuid() if uid is None else uid,
        facts,
        cluster="c",
        partition="p",
        gpus=gpus,
        elapsed_s=facts.end - facts.start if facts.end and facts.start else HOUR,
        comments={"AdminComment": token},
    )
