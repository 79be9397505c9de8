"""Polls utilization and power, as most monitors do. Usage: PERIOD_S FIRST_AFTER_S

At the end of its input it prints each GPU's mean utilization and power.
"""

import json
import select
import statistics
import sys
import time

import pynvml

pynvml.nvmlInit()
handles = [pynvml.nvmlDeviceGetHandleByIndex(n) for n in range(pynvml.nvmlDeviceGetCount())]
polls = [([], []) for _ in handles]
period_s, due_s = float(sys.argv[1]), time.monotonic() + float(sys.argv[2])
while not select.select([sys.stdin], [], [], max(due_s - time.monotonic(), 0))[0]:
    due_s += period_s
    for handle, (pcts, watts) in zip(handles, polls, strict=True):
        pcts.append(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu)
        watts.append(pynvml.nvmlDeviceGetPowerUsage(handle) / 1000)
print(json.dumps([list(map(statistics.mean, series)) for series in polls]))
