"""On a node of the test cluster: times the installed hooks beside an empty Python. Prints JSON."""

import glob
import json
import os
import subprocess
import sys
import time

JOBS = 15
OLD_AFTER_S = 61


def wall_ms(command, environ):
    # Not beside a launcher or a finisher, which on a small machine would slow both.
    time.sleep(0.7)
    began_s = time.perf_counter()
    os.waitpid(os.posix_spawn(command[0], command, environ), 0)
    return 1000 * (time.perf_counter() - began_s)


def hook_ms(hook, job):
    environ = {**os.environ, "SLURM_JOB_ID": str(job)}
    if hook == "epilog":
        assert os.path.exists(f"/run/gpu-metrics/{job}.wide1/state/checkpoint.json")
    taken_ms = wall_ms([f"/etc/gpu-metrics/{hook}"], environ)
    if hook == "epilog":
        (file,) = glob.glob(f"/run/gpu-metrics/node/runs/{job}.*/checkpoint.json")
        with open(file) as checkpoint:
            part = json.load(checkpoint)
        assert part["final"]
        assert [gpu["figures"]["measured_s"] > 0 for gpu in part["gpus"]] == [True] * 8
        # Slurm knows no such job.
        subprocess.run(["pkill", "-f", "slurm[.]finisher"])
    times_ms["python"].append(wall_ms([sys.executable, "-c", "pass"], environ))
    return taken_ms


times_ms = {"python": []}
began_s = time.monotonic()
times_ms["prolog"] = [hook_ms("prolog", 900_000 + n) for n in range(JOBS)]
times_ms["young epilog"] = []
for n in range(JOBS, JOBS + 7):
    hook_ms("prolog", 900_000 + n)
    times_ms["young epilog"].append(hook_ms("epilog", 900_000 + n))
time.sleep(max(began_s + OLD_AFTER_S - time.monotonic(), 0))
times_ms["epilog"] = [hook_ms("epilog", 900_000 + n) for n in range(JOBS)]
print(json.dumps(times_ms))
