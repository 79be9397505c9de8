"""A day-old sampler's CPU time and memory, beside its peers on the same GPUs at the same time."""

import json
import os
import sys
import time
from pathlib import Path

from benchmarks.measuring import PROGRAMS, Row, compared, cpu_s, figure, resident_mib
from benchmarks.node import Node

# Long enough for several of the sampler's rarer chores.
WINDOW_S = int(os.environ.get("WINDOW_S", 180))
WARM_UP_S = 7
PROCESSES, THREADS = 64, 5000


def rows(folder):
    with Node(folder, 8, may_be_real=True) as node, open(folder / "gpustat", "w") as screen:
        node.start_job(PROCESSES)
        sampler, run = node.start_sampler(1)
        sampler.stdout.readline()
        print(file=sampler.stdin, flush=True)
        programs = {
            "ours": sampler,
            "gpustat": node.start(
                Path(sys.executable).with_name("gpustat"), "-i", 1, stdout=screen
            ),
            "nvitop": node.start(sys.executable, "-I", PROGRAMS / "nvitop_collector.py"),
        }
        time.sleep(WARM_UP_S)
        ms_a_minute = {name: 60_000 * share for name, share in _cpu_shares(programs).items()}
        mib = {name: resident_mib(program.pid) for name, program in programs.items()}
        young_ms = _first_minute_ms(node)
        _check_that_all_worked(programs, run, folder, len(node.uuids))
        slowdown_pct = _slowdown_pct(node, sampler)
        node.start_job(8, THREADS // 8)
        crowded_pct = _first_minute_ms(node) / 600

    def beside_peers(what, values, unit, at_most):
        least, other = sorted(("gpustat", "nvitop"), key=values.get)
        row = compared(what, values["ours"], values[least], least, unit, at_most)
        return row._replace(beside=f"{row.beside}; {other}: {figure(values[other])}")

    what = f"Sampler CPU, {node.label} and {PROCESSES} processes, a day old"
    yield beside_peers(what, ms_a_minute, "ms/min", 1 / 20)
    yield beside_peers(
        "The same in its first minute", ms_a_minute | {"ours": young_ms}, "ms/min", 1 / 15
    )
    what = f"The same with {THREADS:,} threads"
    yield Row(what, f"{crowded_pct:.2f}% of a core", "", "", "< 1%", crowded_pct < 1)
    yield beside_peers("Resident memory", mib, "MiB", 1)
    what = "Slowdown of a CPU-bound job on the sampler's core"
    yield Row(what, f"{slowdown_pct:.3f}%", "no sampler", "", "< 0.1%", slowdown_pct < 0.1)


def _cpu_shares(programs, window_s=WINDOW_S):
    before = {name: cpu_s(program.pid) for name, program in programs.items()}
    time.sleep(window_s)
    return {
        name: (cpu_s(program.pid) - before[name]) / window_s for name, program in programs.items()
    }


def _first_minute_ms(node):
    """From its first checkpoint, since the peers' own start is left out too."""
    sampler, run = node.start_sampler()
    while not run.checkpoint_file.exists():
        time.sleep(0.002)
    ms = 60_000 * _cpu_shares({"ours": sampler}, 60)["ours"]
    assert run.read_checkpoint()["host"]["figures"]["cpu_used_s"] > 1
    sampler.kill()
    return ms


def _check_that_all_worked(programs, run, folder, gpu_count):
    """A peer that only fails would be cheap too."""
    assert all(program.poll() is None for program in programs.values())
    gpus = run.read_checkpoint()["gpus"]
    assert all(len(gpu["timeline"]["util_pct"]) > 128 and gpu["processes"] for gpu in gpus)
    assert run.read_checkpoint()["host"]["figures"]["cpu_used_s"] > 1
    screen = (folder / "gpustat").read_text()
    assert screen.count(f"[{gpu_count - 1}]") > WINDOW_S / 2
    assert "??" not in screen
    print(file=programs["nvitop"].stdin, flush=True)
    metrics = json.loads(programs["nvitop"].stdout.readline())
    assert metrics[f"job/gpu:{gpu_count - 1}/gpu_utilization (%)/mean"] > 10
    for name in ("gpustat", "nvitop"):
        programs[name].kill()


def _slowdown_pct(node, sampler):
    """The job loses whatever CPU time the sampler takes on their core."""
    job = node.start(sys.executable, "-c", "while True: pass")
    core = {max(os.sched_getaffinity(0))}
    for thread in (job.pid, *map(int, os.listdir(f"/proc/{sampler.pid}/task"))):
        os.sched_setaffinity(thread, core)
    shares = _cpu_shares({"job": job, "sampler": sampler}, WINDOW_S / 2)
    return 100 * shares["sampler"] / shares["job"]
