"""The index: making it, keeping it, and a year's roll-up. The files are in the kernel's cache."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import Row, compared, figure, medians
from benchmarks.store import GPUS_PER_JOB, USERS, fill
from gpu_metrics.config.settings import Settings
from gpu_metrics.query.index.days import DAY_S, day_of, file_of, start_of
from gpu_metrics.query.index.engine import Engine
from gpu_metrics.query.index.schema import AMOUNTS, GPUS, RUNS, TABLES
from gpu_metrics.query.index.writing import PARQUET_OPTIONS
from gpu_metrics.store.index_files import Day, IndexFolder

SIZES = (10_000, 100_000)
YEAR_RUNS = 10_000_000
PROGRAM = Path(sys.executable).with_name("gpu-metrics")
ROLL_UP = (PROGRAM, "jobs", "--all-users", "--since=2025-01-01", "--format=json")


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float
    printed: bytes


def cost_of(command, environ):
    began_s = time.perf_counter()
    child = subprocess.Popen(
        command, env=environ, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    printed = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    wall_s = time.perf_counter() - began_s
    return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, printed)


def rows(folder):
    yield from real_summaries(folder)
    yield from a_year(folder / "year")


def real_summaries(folder):
    some, many = (fill(folder / f"indexed-{size}", size) for size in SIZES)
    os.sync()
    cost_of([PROGRAM, "sweep"], some)
    first = cost_of([PROGRAM, "sweep"], many)
    rate = SIZES[1] / first.wall_s
    yield Row(
        f"First indexing of {SIZES[1]:,} jobs of {GPUS_PER_JOB} GPUs",
        f"{figure(rate)} runs/s",
        f"{figure(first.cpu_s)} s of CPU, {figure(first.peak_mib)} MiB",
        target="≥ 2,000 runs/s",
        is_met=rate >= 2000,
    )

    def cpu_s(command, environ):
        return cost_of(command, environ).cpu_s

    by_user = [*ROLL_UP, "--by=user"]
    counts = [row["jobs"] for row in json.loads(cost_of(by_user, many).printed)]
    assert counts == [SIZES[1] // USERS] * USERS
    for what, command, at_most in (
        ("CPU of `jobs --by user`", by_user, 2),
        ("CPU of a sweep with nothing new", [PROGRAM, "sweep"], 1.2),
    ):
        seconds = medians(7, partial(cpu_s, command, many), partial(cpu_s, command, some))
        yield compared(
            f"{what}, with {SIZES[1]:,} jobs indexed", *seconds, f"{SIZES[0]:,} jobs", "s", at_most
        )
    for size in SIZES:
        shutil.rmtree(folder / f"indexed-{size}")


def a_year(folder, run_count=YEAR_RUNS):
    environ = made_up_index(folder, run_count)
    for keys, has_target in (("user", True), ("account,month", True), ("node", False)):
        costs = [cost_of([*ROLL_UP, f"--by={keys}"], environ) for _ in range(3)]
        assert sum(row["jobs"] for row in json.loads(costs[0].printed)) == run_count
        cost = sorted(costs)[1]
        yield Row(
            f"`jobs --by {keys}` over a year of {run_count:,} made-up runs in the index",
            f"{figure(cost.wall_s)} s, {figure(cost.peak_mib)} MiB",
            f"{figure(cost.cpu_s)} s of CPU",
            target="≤ 5 s, 500 MiB" if has_target else "",
            is_met=(cost.wall_s <= 5 and cost.peak_mib <= 500) if has_target else None,
        )
    size_mib = sum(file.stat().st_size for file in folder.rglob("*.parquet")) / 2**20
    yield Row("That index, with 2 GPUs to a run", f"{figure(size_mib)} MiB")
    shutil.rmtree(folder)


def made_up_index(folder, run_count):
    """Copies of one real row, with names and figures drawn at random, and no summaries."""
    environ = fill(folder, 1)
    cost_of([PROGRAM, "sweep"], environ)
    index = IndexFolder(Settings(store=folder / "store").store_spec(), "c")
    engine, manifest = Engine(index.store, index.spill), index.manifest()
    for table in TABLES:
        sample = f"CREATE TABLE sample_{table} AS FROM read_parquet($files) LIMIT 1"
        engine.run(sample, files=f"{index.path}/{table}/*")
    names = []
    for number in range(365):
        day = day_of(start_of("2025-01-01") + number * DAY_S)
        first, last = (run_count * n // 365 for n in (number, number + 1))
        for table in TABLES:
            names.append(file_of(table, day))
            engine.run(
                f"COPY ({_drawn(table)}) TO $draft ({PARQUET_OPTIONS})",
                first=first,
                last=last,
                start=start_of(day),
                draft=str(index.draft(names[-1])),
            )
        manifest["days"][day] = Day(runs=last - first, stored_runs=last - first, nested_runs=0)
        manifest["asked_at"][day] = time.time()
    index.commit(manifest, names)
    engine.close()
    os.sync()
    return environ


def _drawn(table):
    drawn = {
        "run_key": "(hash(n) >> 1)::BIGINT",
        **dict.fromkeys(("job_id", "raw_id"), "(n + 1000)::VARCHAR"),
        "uid": "(10000 + hash(n, 1) % 2000)::BIGINT",
        "user_name": "'user' || hash(n, 1) % 2000",
        "account": "'account' || hash(n, 1) % 200",
        "job_name": "'job' || hash(n, 2) % 50000",
        "started_at": "to_timestamp($start - hash(n, 3)::HUGEINT % 86400)",
        **dict.fromkeys(("ended_at", "counted_at"), "to_timestamp($start + hash(n, 4) % 86400)"),
        **dict.fromkeys(AMOUNTS, "round(random() / 10, 8)"),
        "gpus": "2.0::DOUBLE" if table == RUNS else "1.0::DOUBLE",
        **dict.fromkeys(("gpu_hours", "measured_gpu_hours"), "round(2 + random(), 8)"),
        "unused_gpu_hours": "round(1 + random(), 8)",
        "energy_j": "round(random() * 1e7, 1)",
        **dict.fromkeys(("util_mean_pct", "mem_peak_pct"), "round(random() * 100, 2)"),
        "mem_peak_mib": "round(random() * 80000)",
    }
    if table == RUNS:
        drawn["booking_digest"] = "(hash(n, 5) >> 1)::BIGINT"
    else:
        drawn |= {"node": "'node' || hash(n, 6) % 1000", "gpu_number": "g"}
        drawn |= {"uuid": "'GPU-' || md5((hash(n, 6) % 1000 * 2 + g)::VARCHAR)"}
        drawn |= {f"is_first_of_{each}": "g = 0" for each in ("node", "model", "both")}
    columns = ", ".join(f"{drawn.get(name, name)} AS {name}" for name in TABLES[table])
    gpu_count = 2 if table == GPUS else 1
    return (
        f"SELECT {columns} FROM sample_{table}, range($first, $last) a(n), range({gpu_count}) b(g)"
    )
