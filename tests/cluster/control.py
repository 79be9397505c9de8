"""Calls one method of a scheduler's Control, as a pass would, and prints the result as JSON.

Usage: control.py SCHEDULER METHOD [ARGUMENT...], with each argument in JSON. The first is a job.
"""

import json
import sys

from gpu_metrics.base.errors import Failure
from gpu_metrics.config.reader import load_settings
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.control import RunningJob

scheduler, method, *texts = sys.argv[1:]
arguments = [json.loads(text) for text in texts]
with registry.control_of(scheduler, load_settings()) as control:
    try:
        listed = control.running_jobs()
        if arguments:
            result = getattr(control, method)(RunningJob(**arguments[0]), *arguments[1:])
        else:
            result = [job._asdict() for job in listed]
    except Failure as failure:
        result = {"refused": str(failure)}
print(json.dumps(result, default=list))
