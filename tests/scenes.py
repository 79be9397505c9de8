"""Whole jobs, hours long and up to thousands of GPUs wide, from loads written out here."""

import copy
import math
import random

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.duties import StoreDuty
from gpu_metrics.finish.earlier import with_earlier
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.finish.pipeline import EndedRun, revise
from gpu_metrics.model.stalls import Spell
from gpu_metrics.model.steps import longest_steps
from gpu_metrics.model.summary import JobFacts, to_rfc3339
from gpu_metrics.sampler.host_totals import HostTotals
from gpu_metrics.store.archive import archived_run_of
from gpu_metrics.store.layout import UserFolder
from tests.parts import host_stretch, part_of, thread, totals_of

HOUR = 3600
MIB = 81920
JULY_1 = 1_751_328_000  # 2025, at midnight UTC


def gpu(*stretches, mem_mib=40_000, total_mib=MIB, waits_s=None, **figures):
    """One GPU's part. The keywords replace figures that a load cannot give."""
    held_s = sum(stretch[0] for stretch in stretches)
    (made,) = part_of("", [totals_of(stretches, mem_mib, total_mib)], held_s)["gpus"]
    made["figures"] |= {"name": "Simulated GPU 80GB", **figures}
    made["waits_s"] = waits_s or {}
    return made, held_s


def host(held_s=HOUR, awaited=None, mem_mib=lambda share: 20_000, **stretch):
    """One node's host part. The GPUs waited for the thread `awaited`."""
    totals, looks = HostTotals(), 100
    for look in range(looks):
        when = Spell(held_s * look / looks, held_s * (look + 1) / looks)
        threads = [awaited] if awaited else []
        seen = host_stretch(*threads, length_s=when.length_s, mem_mib=mem_mib(look / looks))
        totals.add(seen._replace(**stretch), when, is_any_gpu_waiting=True)
    if awaited:
        totals.blame(awaited, held_s / 2)
    return totals.export(has_hidden_processes=False)


def rules(summary):
    return [advice["rule"] for advice in summary["advice"]]


def step(
    number, name, from_s, to_s, nodes="n0", state="COMPLETED", exit_code="0:0", gpu_count=None
):
    times = {"start": JULY_1 + from_s, "end": JULY_1 + to_s}
    ending = {"state": state, "exit_code": exit_code}
    return (
        {"id": str(number), "name": name, "nodes": nodes, "overlaps": []}
        | times
        | ending
        | {"gpu_count": gpu_count}
    )


def run_of(*nodes, job=(), silent=0, final=True, hosts=(), **facts):
    """The parts and facts of a job. Each node is a list of `gpu`s."""
    held_s = max(held_s for node in nodes for _, held_s in node)
    start = facts.get("start", JULY_1)
    parts = []
    for number, node in enumerate(nodes):
        part = part_of(f"n{number}", [], held_s, f"n[0-{len(nodes) + silent - 1}]", final)
        part |= {"started_at": start, "measured_from": start, "updated_at": start + held_s}
        part["job"] |= dict(job)
        part["host"] = hosts[number] if hosts else None
        for index, (made, _) in enumerate(node):
            uuid = f"GPU-{number:04x}{index:04x}-0000-0000-0000-000000000000"
            part["gpus"].append(
                {
                    **made,
                    "figures": copy.deepcopy(made["figures"]) | {"uuid": uuid, "number": index},
                }
            )
        parts.append(part)
    known = {"name": "train.sh", "state": "COMPLETED" if final else "RUNNING", "submit": start}
    known |= {"start": start, "end": start + held_s if final else None, "interactive": False}
    if "steps" in facts:
        facts["steps"] = longest_steps(facts["steps"])
    return parts, JobFacts(**known | facts)


def outcome_of(*nodes, settings=Settings(), final=True, **details):  # noqa: B008
    return summarize(*run_of(*nodes, final=final, **details), settings, final=final)


def store(root, *nodes, uid=0, **details):
    """Leaves a finished job in a site's store."""
    root.mkdir(exist_ok=True)
    spec = Settings(store=root).store_for_reading()
    parts, facts = run_of(*nodes, **details)
    for part in parts:
        part["job"]["uid"] = uid
    return conclude(UserFolder(spec, "c", uid), parts, facts, Settings())


def conclude(user, parts, facts, settings):
    """Merges a run and stores it, with none of the other duties."""
    earlier = archived_run_of(user, parts[0], facts.submit)
    run = with_earlier(EndedRun(parts, facts), earlier)
    outcome = revise(run, settings)
    StoreDuty(user, run.facts, settings, earlier).deliver(outcome)
    return outcome


def training(seed, level=92, held_s=6 * HOUR, idle_start_s=0, noise=4, **figures):
    """Busy, with noise and a pause for each checkpoint."""
    dice = random.Random(seed)
    stretches = [(idle_start_s, 0, 70, 0)] if idle_start_s else []
    for minute in range(idle_start_s // 60, held_s // 60):
        pct = level + dice.uniform(-noise, noise) + 2 * math.sin(minute / 9)
        pct = 8 if minute % 75 in (73, 74) else min(max(pct, 0), 100)
        stretches.append((60, pct, 70 + 5.6 * pct + dice.uniform(-9, 9), pct / 2))
    return gpu(*stretches, mem_mib=61_000 - 900 * (seed % 5), power_limit_w=700, **figures)


def wasteful_training(settings):
    """Eight GPUs on two nodes: two are never used, and all wait for the data."""
    unused = gpu((6 * HOUR, 0, 68, 0), mem_mib=0, power_limit_w=700)
    nodes = [
        [*(training(3 * node + n, 90 - 3 * n, idle_start_s=3000) for n in range(3)), unused]
        for node in range(2)
    ]
    steps = [step(0, "unpack", 0, 3000), step(1, "train", 3000, 19_800, "n[0-1]")]
    steps.append(step(2, "evaluate", 19_800, 6 * HOUR, "n[0-1]"))
    outcome = outcome_of(
        *nodes,
        settings=settings,
        job={"id": "1838", "user": "demo", "cluster": "example", "partition": "gpu"},
        steps=steps,
        hosts=[host(6 * HOUR, thread(0.4 + n / 5), cpus=32, cores_used=12 + n) for n in range(2)],
        cpus=64,
        cpu_used_s=0.41 * 64 * 6 * HOUR,
        time_limit_s=8 * HOUR,
        host_mem_mib=524_288,
        host_mem_peak_mib=190_000,
        account="vision",
    )
    outcome.summary["simulated"] = True
    return outcome


def phase(name, *spells_s, parent=None, **figures):
    """A summary's phase. Each spell is from and to."""
    return {
        "name": name,
        "parent": parent,
        "start": to_rfc3339(JULY_1 + spells_s[0][0]),
        "count": len(spells_s),
        "held_s": sum(to_s - from_s for from_s, to_s in spells_s),
        "spells_s": [[from_s, to_s, to_s - from_s] for from_s, to_s in spells_s],
        "node_count": 1,
        "measured_gpu_hours": 0,
        **dict.fromkeys(("util_mean_pct", "mem_peak_mib", "energy_j", "unused_gpu_hours")),
        "idle_by_cause": {},
        "progress": {},
    } | figures


def earlier_run(display_id, **figures):
    """Of the day before."""
    return {
        "display_id": display_id,
        "start": to_rfc3339(JULY_1 - 24 * HOUR),
        "state": "COMPLETED",
        "held_s": HOUR,
        **dict.fromkeys(("gpus", "gpu_hours", "used_pct", "unused_gpu_hours", "energy_j")),
        "progress": None,
    } | figures


def wide_training(noise=4):
    """2,048 GPUs, of which four are odd."""
    kinds = [training(seed, 90 if noise < 10 else 50, noise=noise) for seed in range(61)]
    dice = random.Random(0)
    nodes = [[dice.choice(kinds) for _ in range(4)] for _ in range(512)]
    nodes[77][2] = training(1, 20)
    nodes[300][0] = gpu((6 * HOUR, 0, 68, 0), mem_mib=0)
    nodes[411][3] = training(2, 90, ecc_uncorrected=2)
    nodes[500][1] = gpu((2 * HOUR, 90), (4 * HOUR, None))
    return outcome_of(*nodes)
