"""The lines for the next run, pasted into a script, get from Slurm what the advice meant."""

import json
import re
import shlex
import subprocess
from contextlib import nullcontext
from unittest import mock

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model import hostlist
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.job_rows import controller_rows
from tests.scenes import HOUR, gpu, host, run_of
from tests.slurm.extras import TYPED_GPUS

LOADS = {"B": gpu((HOUR, 90)), "s": gpu((HOUR, 20)), "-": gpu((HOUR, 0))}
LOADS["x"] = gpu((HOUR, 90), ecc_uncorrected=1)
# What was asked for; each node's GPUs, as busy, starved of CPUs, idle or faulty; what is meant.
PLAIN = [
    ("-N2 --gpus=8", "BBB- BBB-", {"gpus": [3, 3]}),
    ("-N2 -n8 --ntasks-per-node=4 --gpus-per-task=1", "BB-- ----", {"gpus": [2], "cpus": 2}),
    ("-N2 --gres=gpu:2", "BB B-", {"gpus": [1, 2]}),
    ("-c4 --gres=gpu:4", "ss--", {"gpus": [2], "cpus": 8}),
    ("--exclusive --gres=gpu:1", "BB--", {"gpus": [2], "cpus": 8}),
    ("-w node1 --gres=gpu:1", "x", {"gpus": [1], "nodes": "node2"}),
]
# On a site with Types, which also allocates memory. `oom` is a job that ran out of it.
FURTHER = [
    ("-N2 --gpus-per-node=4 -t 90", "B--- B---", {"gpus": [1, 1], "limit": "01:30:00"}),
    ("-N2 -n2 --gpus-per-task=4", "BBB- BBB-", {"gpus": [3, 3]}),
    ("-N1 -n2 --gpus-per-task=2", "BBB-", {"gpus": [3], "cpus": 2}),
    ("-N2 -w node[1-2] --gres=gpu:2", "BB --", {"gpus": [2]}),
    ("--gres=gpu:h100:2", "B-", {"gpus": [1], "type": "h100"}),
    ("--gpus=a100:2", "B-", {"gpus": [1], "type": "a100"}),
    ("-n2 --gpus-per-task=h100:1", "B-", {"gpus": [1], "type": "h100"}),
    ("--gres=gpu:4 --cpus-per-gpu=2", "ss--", {"gpus": [2], "cpus": 16}),
    ("--gres=gpu:4 --mem-per-gpu=100", "BB--", {"gpus": [2], "mem": "400M"}),
    ("--gres=gpu:1 -c2 --mem-per-cpu=100", "s", {"cpus": 4, "mem": "200M"}),
    ("--gres=gpu:2 -c2 --mem=1G", "B- oom", {"gpus": [1], "mem": "1.50G"}),
    ("--gres=gpu:1 -c4 --mem-per-cpu=256", "B oom", {"cpus": 4, "mem": "1.50G"}),
]
WITH_MEMORY = {
    "node1": ("gpu:4 RealMemory=4000", ["Name=gpu File=/dev/nvidia[0-3]"]),
    "node2": ("gpu:a100:2,gpu:h100:2 RealMemory=4000", TYPED_GPUS),
}
SHOW_JOB = "scontrol -d show job $SLURM_JOB_ID"


def submit_script(cluster, lines, body, options=""):
    script = shlex.quote("\n".join(["#!/bin/bash", *lines, body]))
    command = f"echo {script} >train.sh; sbatch --parsable {options} train.sh"
    return cluster.run(command, "alice").strip()


def directives(options):
    return [f"#SBATCH {option}" for option in re.split(r" (?=-)", options)]


def allocation(cluster, job):
    """As Slurm showed it to the job."""
    shown = cluster.run(f"cat slurm-{job}.out", "alice")
    fields = dict(re.findall(r"(\w+)=([^\s,]+)", shown.partition("Socks/Node")[0]))
    counts = [
        sum(map(int, re.findall(r":(\d+)\(IDX", gres)))
        for nodes, gres in re.findall(r" Nodes=(\S+) .* GRES=(\S+)", shown)
        for _ in hostlist.expand(nodes)
    ]
    return {
        "gpus": sorted(counts),
        "type": ",".join(re.findall(r" GRES=gpu:([a-z]\w+):", shown)),
        "cpus": int(fields["NumCPUs"]),
        "mem": fields.get("mem"),
        "nodes": fields["NodeList"],
        "limit": fields["TimeLimit"],
    }


def lines_after(cluster, job, loads):
    """The request is the real controller's, and the figures are those of an hour of `loads`."""

    def spawn(command, _environ, _timeout_s):
        printed = cluster.run(shlex.join(["env", "SLURM_TIME_FORMAT=%s", *command]))
        return subprocess.CompletedProcess(command, 0, printed.encode(), b"")

    with mock.patch.object(commands, "spawn", spawn):
        facts = controller_rows(job)[0].facts
    details = {"request": facts.request, "time_limit_s": facts.time_limit_s, "cpus": facts.cpus}
    details["cpu_used_s"] = facts.cpus * HOUR * (0.95 if "s" in loads else 0.3)
    if "oom" in loads:
        details["hosts"] = [host(oom_kills=1, mem_limit_mib=1024, mem_mib=lambda _: 1000)]
    nodes = [[LOADS[letter] for letter in node] for node in loads.removesuffix(" oom").split()]
    parts, facts = run_of(*nodes, job={"nodes": facts.nodes}, **details)
    for part, name in zip(parts, hostlist.expand(parts[0]["job"]["nodes"]), strict=True):
        part["node"] = name
    lines = summarize(parts, facts, Settings(), final=True).summary["next_request"]
    return [line["line"] for line in lines]


def test_each_way_of_asking_gets_what_the_advice_meant(cluster, is_thorough):
    cases = PLAIN + FURTHER if is_thorough else PLAIN
    settings = "SelectTypeParameters=CR_CPU_Memory", "DefMemPerCPU=50"
    with cluster.changed(*settings, gres=WITH_MEMORY) if is_thorough else nullcontext():
        off = "--gpu-metrics=off"
        first = [submit_script(cluster, directives(case[0]), "true", off) for case in cases]
        cluster.wait_ended(",".join(first))
        pasted = [
            lines_after(cluster, job, case[1]) for job, case in zip(first, cases, strict=True)
        ]
        second = [submit_script(cluster, lines, SHOW_JOB, off) for lines in pasted]
        cluster.wait_ended(",".join(second))
        for (asked, _, meant), lines, job in zip(cases, pasted, second, strict=True):
            given = allocation(cluster, job)
            assert {key: given[key] for key in meant} == meant, (asked, lines)


def test_a_job_is_advised_run_again_and_set_beside_its_first_run(cluster):
    cluster.configure(advice_after="1s", report="always")
    cluster.path("/etc/gpu-metrics/advice.yaml").write_text("min_coverage_pct: 50")
    # However late its sampler starts, most of the job is measured.
    work = f"{SHOW_JOB}; gpu-await-sampler; gpu-load $((2 + 2 * SECONDS)) 90,90,90,0"
    name = "-J advised"
    first = submit_script(cluster, directives("--gres=gpu:4 -c2 -t 10"), work, name)
    cluster.settle(first)
    lines = cluster.summary(first)["next_request"]
    assert [(line["line"], line["replaces"], line["scope"]) for line in lines] == [
        ("#SBATCH --nodes=1", None, None),
        ("#SBATCH --gres=gpu:3", "gpu:4", "for each node"),
        ("#SBATCH --cpus-per-task=2", None, "for each task"),
        ("#SBATCH --time=00:10:00", None, None),
    ]

    second = submit_script(cluster, [line["line"] for line in lines], work, name)
    cluster.settle(second)
    assert allocation(cluster, second)["gpus"] == [3]
    report = json.loads(cluster.run(f"cat gpu-metrics-{second}.json", "alice"))
    assert [(run["display_id"], run["gpus"]) for run in report["earlier_runs"]] == [(first, 4)]
    assert report["next_request"] == []
