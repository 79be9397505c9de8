"""What a job itself takes for cuda:0, cuda:1 and so on: its variable, in its own driver's list."""

import shlex

_PROGRAM = """
import os, pynvml
pynvml.nvmlInit()
handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
can_open = list(map(pynvml.nvmlDeviceGetUUID, handles))
print(*(can_open[int(entry)] for entry in os.environ["CUDA_VISIBLE_DEVICES"].split(",")))
"""
# A line of a job's script.
NOTE_NUMBERS = f"/opt/gpu-metrics/bin/python -c {shlex.quote(_PROGRAM)} >numbers.$SLURM_JOB_ID"


def numbers_seen(cluster, job, user="alice"):
    uuids = cluster.run(f"cat numbers.{job}", user).split()
    return {uuid: number for number, uuid in enumerate(uuids)}


def numbers_in(summary):
    return {gpu["uuid"]: gpu["number"] for gpu in summary["gpus"]}
