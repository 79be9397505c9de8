"""Made-up jobs of known character, each with many variations, and a way to run one."""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.sampler.folder import SamplerFolder
from tests.standin import MEMORY_BOUND, StandIn

SPEED = 40
_STARTING_S = 0.8


class Job(NamedTuple):
    """`cause` and `rule` are what it was built to have: None for a healthy one."""

    cause: str | None
    rule: str | None
    phases: list  # of every node, or a list of such lists
    node_count: int = 1
    gpu_count: int = 1
    used_count: int | None = None
    cpus: int = 2
    spins: bool = False  # whether the thread that waits for a GPU keeps its core busy


def train(length_s, **options):
    return ("train", length_s, options)


def alone(chore, length_s):
    return ("alone", length_s, {"chore": chore})


def loaders(count, chore, batch_s, is_pinned=False):
    return {"count": count, "chore": chore, "batch_s": batch_s, "is_pinned": is_pinned}


def well_fed(dice, length_s, **options):
    return train(length_s, loaders=loaders(2, "burn", dice.uniform(0.1, 0.5)), **options)


def _wait_s(dice):
    """For each step of 2 s, so that the GPU is busy from a quarter to half of the time."""
    return dice.uniform(2, 6)


def _shape(dice, most_nodes=1):
    return {"node_count": dice.randint(1, most_nodes), "gpu_count": dice.choice([1, 2])}


def healthy(dice):
    return Job(None, None, [well_fed(dice, 500)], **_shape(dice), spins=dice.random() < 0.5)


def healthy_on_several_nodes(dice):
    phases = [train(500, own=("sleep", dice.uniform(0.05, 0.3)))]
    return Job(None, None, phases, dice.randint(2, 3), 2)


def healthy_with_checkpoints(dice):
    saving = ("checkpoint", dice.uniform(65, 90), {})
    return Job(None, None, [train(330), saving, train(330)], dice.randint(1, 2), 2)


def healthy_memory_bound(dice):
    return Job(None, None, [train(100), well_fed(dice, 420, kernel=MEMORY_BOUND)], **_shape(dice))


def healthy_on_all_its_cores(dice):
    return Job(None, None, [train(500, own=("burn", dice.uniform(0.05, 0.3)))], cpus=1, spins=True)


def one_loader(dice):
    phases = [train(500, loaders=loaders(1, "burn", 2 + _wait_s(dice)))]
    return Job("cpu", "few-workers", phases, **_shape(dice))


def loading_in_the_main_thread(dice):
    phases = [train(500, own=("burn", _wait_s(dice)))]
    return Job("cpu", "few-workers", phases, **_shape(dice), spins=dice.random() < 0.5)


def pinned_loaders(dice):
    pinned = loaders(dice.randint(2, 4), "burn", 2 + _wait_s(dice), is_pinned=True)
    return Job("cpu", "cpu-pinned", [train(500, loaders=pinned)], **_shape(dice))


def too_few_cores(dice):
    phases = [train(500, loaders=loaders(dice.randint(2, 4), "burn", 2 + _wait_s(dice)))]
    return Job("cpu", "cpu-starved", phases, **_shape(dice), cpus=1)


def slow_reads(dice):
    in_loader = {"loaders": loaders(1, "read", 2 + _wait_s(dice))}
    options = dice.choice([in_loader, {"own": ("read", _wait_s(dice))}])
    return Job("io", "slow-io", [train(500, **options)], **_shape(dice), spins=dice.random() < 0.5)


def frequent_checkpoints(dice):
    cycle = [train(dice.uniform(25, 45)), ("checkpoint", dice.uniform(35, 55), {})]
    return Job("io", "slow-io", [*cycle * 6, train(30)], spins=dice.random() < 0.5)


def a_slower_gpu(dice):
    lagging = dice.uniform(0.2, 0.45)
    if dice.random() < 0.5:
        return Job("slower_gpu", "straggler", [train(500, duties=[1, lagging, lagging])], 1, 3)
    nodes = [[train(500, duties=[duty])] for duty in (1, lagging, lagging)]
    return Job("slower_gpu", "straggler", nodes, 3)


def a_hang(dice):
    before, after = dice.choice([(0, 0), (150, 0), (120, 100)])
    phases = [train(before), ("hang", dice.uniform(330, 450), {}), train(after)]
    spins = dice.random() < 0.5
    return Job("stalled", "stalled", phases, **_shape(dice, 1 if spins else 3), spins=spins)


def a_long_start_or_tail(dice):
    idle = alone(dice.choice(["burn", "read", "sleep"]), dice.uniform(320, 420))
    if dice.random() < 0.5:
        return Job("start", "idle-start", [idle, well_fed(dice, 200)], **_shape(dice))
    return Job("tail", "idle-tail", [well_fed(dice, 200), idle], **_shape(dice))


def unused_gpus(dice):
    used_count = dice.randint(1, 2)
    return Job("never_used", "unused-gpus", [train(500)], dice.randint(1, 2), 4, used_count)


def sleeping(dice):
    phases = [train(500, own=("sleep", dice.uniform(2, 5)))]
    spins = dice.random() < 0.5
    return Job("unexplained", "unexplained", phases, **_shape(dice, 1 if spins else 2), spins=spins)


def mixed(dice):
    """The first cause lasts twice as long as the second."""
    troubles = [
        ("cpu", "few-workers", {"loaders": loaders(1, "burn", 6)}),
        ("io", "slow-io", {"own": ("read", 4)}),
        ("unexplained", "unexplained", {"own": ("sleep", 4)}),
    ]
    (cause, rule, main), (_, _, lesser) = dice.sample(troubles, 2)
    phases = [train(320, **main), train(160, **lesser), well_fed(dice, 100)]
    dice.shuffle(phases)
    return Job(cause, rule, phases, **_shape(dice))


KINDS = (
    *(healthy, healthy_on_several_nodes, healthy_with_checkpoints, healthy_memory_bound),
    *(healthy_on_all_its_cores, one_loader, loading_in_the_main_thread, pinned_loaders),
    *(too_few_cores, slow_reads, frequent_checkpoints, a_slower_gpu, a_hang, a_long_start_or_tail),
    *(unused_gpus, sleeping, mixed),
)


def write_data(folder):
    """For the jobs that read. The folder must be on a disk."""
    with open(folder / "data", "wb") as file:
        file.write(os.urandom(32 << 20))
        os.fsync(file.fileno())
    return folder / "data"


def run(kind, seed, folder, library_folder, data):
    """Returns the job as it was built, and its outcome."""
    dice = random.Random(f"{kind.__name__} {seed}")
    job, origin = kind(dice), time.time()
    # Every job has an ordinary start and end.
    first, last = alone("burn", dice.uniform(3, 15)), alone("write", dice.uniform(2, 8))
    cores = sorted(os.sched_getaffinity(0))[:2][-job.cpus :]
    samplers, folders = [], [folder / f"n{node}" for node in range(job.node_count)]
    for node, own in enumerate(folders):
        own.mkdir(parents=True)
        gpus = StandIn(own, range(job.gpu_count), host=node)
        phases = job.phases[node] if isinstance(job.phases[0], list) else job.phases
        plan = {
            "speed": SPEED,
            "origin": origin,
            "begins": origin + _STARTING_S * SPEED,
            "seed": dice.random(),
            "folder": str(own),
            "data": str(data),
            "cores": cores,
            "node": node,
            "nodes": f"n[0-{job.node_count - 1}]",
            "spins": job.spins,
            "uuids": [card.uuid for card in gpus.cards.values()],
            "used": list(range(job.used_count or job.gpu_count)),
            "mem_mib": dice.randint(20_000, 60_000),
            "phases": [first, *phases, last],
        }
        environ = {"LD_LIBRARY_PATH": str(library_folder), "NVML_STANDIN_DIR": str(own)}
        command = [sys.executable, Path(__file__).with_name("node.py"), json.dumps(plan)]
        samplers.append(subprocess.Popen(command, env=environ))
    assert [sampler.wait(600) for sampler in samplers] == [0] * job.node_count
    parts = [SamplerFolder(own).read_checkpoint() for own in folders]
    return job, summarize(parts, JobFacts(state="COMPLETED"), Settings(), final=True)


def main_cause(summary):
    by_cause = summary["totals"]["unused_by_cause"]
    return max(by_cause, key=by_cause.get)


def warnings(summary):
    return [item["rule"] for item in summary["advice"] if item["severity"] != "info"]
