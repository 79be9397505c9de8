"""Breaks things on the test cluster, mends them, and checks what must hold through every fault."""

import json
import re
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from tests.cluster import NVML_ORDER, STORE, wait_until
from tests.truth import SAMPLE_S, true_times_s

STATE_DIR = "/var/lib/gpu-metrics/state"
EXIT_STATUS = 7
# Scripts for a job that is as short as it can be, and still sure to be measured.
BRIEF = "gpu-await-sampler"
BRIEF_ON_EACH_NODE = "srun gpu-await-sampler"


def checkpoints(cluster, job, in_store=False):
    """The part of each node where our Prolog has run for a job, or none if one has none yet."""
    parts = []
    for node in NVML_ORDER:
        top = cluster.path("/run/gpu-metrics", node)
        if not (top / f"{job}.{node}").exists():
            continue
        files = top.glob(f"node/runs/{job}.{node}.*/checkpoint.json")
        if in_store:
            files = cluster.path(STORE).glob(f"*/*/open/{job}.0/{node}.checkpoint")
        if not (file := max(files, default=None)):
            return []
        parts.append(json.loads(file.read_text()))
    return parts


def figures_so_far(cluster, job):
    return [gpu["figures"] for part in checkpoints(cluster, job) for gpu in part["gpus"]]


def raw_id(cluster, display_id):
    return cluster.run(f"squeue -h -j {display_id} -o %A").strip()


class Site(ExitStack):
    def __init__(self, cluster):
        super().__init__()
        self.cluster = cluster

    def do(self, command, undo, host="node1"):
        """Until the test ends, or `mend` is called."""
        self.cluster.run(command, host=host)
        self.callback(self.cluster.run, undo, host=host)

    mend = ExitStack.close

    def break_folder(self, folder, how, host="node1"):
        if how == "hung":
            self.cluster.run(f"mkdir -p {folder} /srv/hung", host=host)
            mount = f"python3 /srv/setup/squashing_fs.py /srv/hung {folder}"
            stop = "pkill -STOP -f 'squashing_fs[.]py'"
            self.cluster.run(mount, host=host)
            self.do(stop, f"pkill -KILL -f 'squashing_fs[.]py'; umount -l {folder}", host)
            return
        commands = {
            # The one file that fits tells a store from a bare mount point.
            "full": f"mount -t tmpfs -o size=4k,nr_inodes=2 none {folder}; "
            f"touch {folder}/.gpu-metrics-store",
            "read-only": f"mount --bind -o ro {folder} {folder}",
        }
        self.do(f"mkdir -p {folder}; {commands[how]}", f"umount -l {folder}", host)

    def start(self, options="-w node1 --gres=gpu:1", *, measured_s=1.0, in_store=False):
        """A job at 50%, which runs until `end`. It has been measured for so long on each node."""
        script = f"srun gpu-load 999 50 & until-told; exit {EXIT_STATUS}"
        job = self.cluster.submit(f"--no-requeue {options}", script)
        self.cluster.wait_running(job)
        if measured_s:
            self.wait_until_measured(job, measured_s, in_store)
        return job

    def wait_until_measured(self, job, measured_s=1.0, in_store=False):
        def is_measured():
            parts = checkpoints(self.cluster, job, in_store)
            times_s = [gpu["figures"]["measured_s"] for part in parts for gpu in part["gpus"]]
            return parts and min(times_s, default=0) >= measured_s and parts

        return wait_until(is_measured, "the first figures")

    def end(self, job):
        self.cluster.run(f"touch end.{job}", "alice")
        self.cluster.settle(job)

    def assert_unharmed(self, job, *lines, ending=f"FAILED|{EXIT_STATUS}:0"):
        """Each of `lines` is a pattern for one line in syslog, which must have no others."""
        cluster = self.cluster
        shown = cluster.run(f"scontrol show job {job}")
        ended = "|".join(re.findall(r"(?:JobState|ExitCode)=(\S+)", shown))
        assert ended.startswith(ending), ended
        assert "drain" not in cluster.run("sinfo -h -N -o %T")
        calls = [line.split() for line in cluster.path("/srv/log/hooks").read_text().splitlines()]
        calls = [call[1:] for call in calls if call[0] == job]
        assert calls
        for hook, status, began, ended in calls:
            assert (hook, status) in (("prolog", "0"), ("epilog", "0"))
            assert float(ended) - float(began) < 5
        logged = cluster.syslog()
        assert len(logged) == len(lines), logged
        for line, pattern in zip(logged, lines, strict=True):
            assert re.search(f"job {job}\\b.*{pattern}", line), logged

    def assert_true_figures(self, job, nodes=("node1",)):
        """The stored means are the stand-in's over the time that was measured."""
        summary = self.cluster.summary(job)
        assert [gpu["node"] for gpu in summary["gpus"]] == list(nodes)
        for gpu in summary["gpus"]:
            assert gpu["measured_s"] > 0.5
            assert gpu["util_mean_pct"] == pytest.approx(*self._true_util_pct(gpu))
        assert int(self.cluster.token(job)["util"]) == round(summary["totals"]["util_mean_pct"])
        return summary

    def _true_util_pct(self, gpu):
        """With its tolerance: a checkpoint lacks the driver's last sample."""
        busy_s, all_s = true_times_s(gpu, self.cluster.gpus[gpu["node"]])
        return 100 * busy_s / all_s, None, 1 + 100 * SAMPLE_S / all_s

    def assert_swept_once(self, *jobs, host="node1"):
        printed = self.cluster.run("gpu-metrics sweep", host=host)
        assert sorted(printed.splitlines()) == sorted(f"finished job {job}" for job in jobs)
        assert self.cluster.run("gpu-metrics sweep", host=host) == ""
        for job in jobs:
            left = f"find /run/gpu-metrics {STATE_DIR} {STORE}/*/*/{{open,owed}} -name '{job}.*'"
            assert self.cluster.attempt(left, host=host).stdout == ""

    @contextmanager
    def node_down(self, node):
        """It loses power: every process dies at once, and /run with them."""
        self.cluster.crash(node)
        self.cluster.run(f"scontrol update node={node} state=down reason=crashed")
        try:
            yield
        finally:
            self.cluster.start_slurmd(node, "-c")
            self.cluster.attempt(f"scontrol update node={node} state=resume")
            wait_until(self.cluster.is_idle, f"{node} to come back")


class SlurmCalls:
    """Watches every call of the programs through which we reach Slurm's daemons."""

    def __init__(self, cluster):
        self.cluster = cluster

    def __enter__(self):
        self._each("mv /usr/bin/$name /usr/libexec/; cp /srv/setup/spy /usr/bin/$name")
        self.cluster.run("install -m 666 /dev/null /srv/log/calls")
        return self

    def __exit__(self, *_):
        self._each("mv /usr/libexec/$name /usr/bin/; rm -f /srv/slow-accounting")

    def _each(self, command):
        self.cluster.run(f"for name in sacct sacctmgr scontrol sinfo squeue; do {command}; done")

    def _lines(self):
        return self.cluster.path("/srv/log/calls").read_text(errors="replace").splitlines()

    def written_jobs(self):
        return re.findall(r"modify job where jobid=(\S+)", "\n".join(self._lines()))

    def of_ours(self):
        """How many calls gpu-metrics made to slurmctld, and to slurmdbd."""
        names = re.findall(r"(?m)^begin \d+ python\S* (\w+) (?!-V)", "\n".join(self._lines()))
        to_accounting = sum(name.startswith("sacct") for name in names)
        return len(names) - to_accounting, to_accounting

    def most_in_accounting(self):
        running, most = set(), 0
        for word, pid, *call in map(str.split, self._lines()):
            if word == "begin" and call[1].startswith("sacct"):
                running.add(pid)
            else:
                running.discard(pid)
            most = max(most, len(running))
        return most


def start_array(cluster, options, script, tasks):
    """A few tasks at a time, until each has its sampler: these nodes have no cores of their own."""
    array = cluster.submit(f"{options} --array=1-{tasks}%8", script)
    for running in (*range(8, tasks, 8), tasks):
        cluster.run(f"scontrol update job={array} ArrayTaskThrottle={running}")
        wait_until(partial(_has_samplers, cluster, running), "the samplers")
    return array


def _has_samplers(cluster, count):
    return cluster.our_processes().count(".sampler") >= count
