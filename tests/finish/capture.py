"""Records what real Slurm prints to our client, for the fake in fake_slurm.py.

As root: .venv/bin/python -m tests.finish.capture
"""

import json
import re
import shlex
import subprocess
from contextlib import suppress
from unittest import mock

from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.client import SlurmClient
from tests.cluster import Cluster, wait_until
from tests.finish.fake_slurm import CAPTURE_FILE, DELIMITER

SCRIPT = "srun -J load true; srun -J train true; until [ -e end.$SLURM_JOB_ID ]; do sleep .1; done"
# What a host sees of each outage, with no daemon to stop.
ELSEWHERE = {
    "controller_down": "SlurmctldPort=1",
    "accounting_down": "AccountingStoragePort=1",
    "accounting_disabled": "AccountingStorageType=accounting_storage/none",
}


def capture(cluster):
    """By name, the last program that a call of the client ran, and what that gave."""
    calls = {}

    def record(name, call, setting=None):
        def spawn(command, environ, _timeout_s):
            given = {key: environ[key] for key in ("SLURM_TIME_FORMAT", "TZ")}
            given |= {"SLURM_CONF": _conf_with(cluster, setting)} if setting else {}
            line = shlex.join(["env", *(f"{key}={text}" for key, text in given.items()), *command])
            done = cluster.attempt(line, host="node1")
            calls[name] = {"command": list(command), "status": done.returncode}
            calls[name] |= {"stdout": done.stdout, "stderr": done.stderr}
            streams = done.stdout.encode(), done.stderr.encode()
            return subprocess.CompletedProcess(command, done.returncode, *streams)

        with (
            mock.patch.multiple(commands, spawn=spawn, _delimiter=lambda: DELIMITER),
            suppress(commands.SlurmError),
        ):
            return call(SlurmClient())

    def wait_for_accounting(*states):
        asked = f"sacct -nP -j {job} -o State"
        wait_until(lambda: tuple(cluster.run(asked).split()) == states, f"accounting: {states}")

    options = "-w node1 -c2 -t 60 -J train.sh --gres=gpu:1 --gpu-metrics=off"
    job = cluster.submit(options, SCRIPT)
    wait_for_accounting("RUNNING", "RUNNING", "COMPLETED", "COMPLETED")
    record("controller_running", lambda client: client.controller_rows(job))
    record("accounting_running", lambda client: client.accounting_rows(job))
    record("active_runs", lambda client: client.active_runs())
    cluster.run(f"touch end.{job}", "alice")
    cluster.settle(job)
    wait_for_accounting(*["COMPLETED"] * 4)

    record("controller_ended", lambda client: client.controller_rows(job))
    record("controller_forgot", lambda client: client.controller_rows("999999"))
    (row,) = record("accounting_ended", lambda client: client.accounting_rows(job))
    record("accounting_lacks", lambda client: client.accounting_rows("999999"))
    record("usage", lambda client: client.usage_of(row))
    record("nodes", lambda client: client.nodes_with_gpus("node1,cpu"))
    record("write", lambda client: client.set_field(job, "AdminComment", "gm1:gpus=1"))
    record("accounting_written", lambda client: client.accounting_rows(job))
    for name, setting in ELSEWHERE.items():
        ask = SlurmClient.controller_rows if "controller" in name else SlurmClient.accounting_rows
        record(name, lambda client, ask=ask: ask(client, job), setting)
    down = ELSEWHERE["accounting_down"]
    record("write_down", lambda client: client.set_field(job, "AdminComment", "x"), down)
    return {"release": list(cluster.release), "calls": calls}


def _conf_with(cluster, setting):
    cluster.run("rm -rf /tmp/elsewhere; cp -r /etc/slurm /tmp/elsewhere", host="node1")
    conf = cluster.path("/tmp/elsewhere/slurm.conf", "node1")
    text = re.sub(r"(?m)^AccountingStorage(TRES|Enforce)=.*\n", "", conf.read_text())
    conf.write_text(f"{text}{setting}\nMessageTimeout=2\n")
    return "/tmp/elsewhere/slurm.conf"


if __name__ == "__main__":
    with Cluster() as cluster:
        cluster.install()
        CAPTURE_FILE.write_text(json.dumps(capture(cluster), indent=1) + "\n")
