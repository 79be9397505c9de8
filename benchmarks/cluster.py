"""On the test cluster: the hooks' wall time, a job's calls to Slurm, and the files it leaves."""

import json
import shutil
import subprocess
from functools import partial
from statistics import median

from benchmarks.measuring import PROGRAMS, Row, compared, medians
from gpu_metrics.base.units import count as count_of
from gpu_metrics.sampler.node import SHARPEN_END_UNDER_S
from tests.cluster import STORE, Cluster, why_unavailable
from tests.slurm.by_hand import HOOK_VARIABLES
from tests.slurm.site import SlurmCalls
from tests.standin import build_library
from tests.truth import SAMPLE_S

# Nodes and seconds.
SHAPES = ((1, 2), (3, 2), (3, 60))
REPEATS = 5
DRIVER_SAMPLE_MS = 1000 * SAMPLE_S


def rows(folder):
    if reason := why_unavailable():
        yield Row("The hooks, calls to Slurm, and files", f"not measured: {reason}")
        return
    with Cluster() as cluster:
        cluster.install()
        yield from _calls_and_files(cluster)
        yield from _hooks(cluster, folder)


def _calls_and_files(cluster):
    counts, files = {}, {}
    for nodes, length_s in SHAPES:
        seen = []
        for _ in range(REPEATS if length_s < 10 else 2):
            with SlurmCalls(cluster) as calls:
                job = cluster.submit(
                    f"-p plain -N{nodes} --gres=gpu:2 --gpu-metrics", f"sleep {length_s}"
                )
                cluster.wait_ended(job, length_s + 30)
                cluster.settle(job)
                seen.append(calls.of_ours())
            assert cluster.token(job)["nodes_seen"] == str(nodes)
        counts[nodes, length_s] = list(zip(*seen, strict=True))
        files[nodes] = len(cluster.run(f"find {STORE} -path '*/{job}[/.]*' ! -type d").split())
    # sacct is asked again while slurmdbd has yet to hear of the end, so the fewest are compared.
    for n, daemon in enumerate(("slurmctld", "slurmdbd")):
        texts = [
            " to ".join(map(str, sorted({min(count[n]), max(count[n])})))
            + f" on {count_of(nodes, 'node')} for {length_s} s"
            for (nodes, length_s), count in counts.items()
        ]
        fewest = [min(count[n]) for count in counts.values()]
        what = f"Calls to {daemon} for a job"
        yield Row(what, "; ".join(texts[1:]), texts[0], "", "no growth", max(fewest) <= fewest[0])
    ours, beside = f"{files[3]} on 3 nodes", f"{files[1]} on 1 node"
    yield Row(
        "Files that a job leaves in the store", ours, beside, "", "≤ 4", max(files.values()) <= 4
    )
    read = f"sacct -X -j {job}"
    write = f"sacctmgr -i modify job where jobid={job} set SystemComment=$RANDOM"
    read_s, write_s = medians(5, *(partial(_wall_s, cluster, call) for call in (read, write)))
    yield Row("One call to slurmdbd", f"{read_s:.2f} s to read, {write_s:.2f} s to write")


def _wall_s(cluster, command):
    return float(cluster.attempt(f"TIMEFORMAT=%R; time {command}").stderr)


def _hooks(cluster, folder):
    shutil.copy(build_library(folder, "-DFROZEN"), cluster.path("/usr/local/lib"))
    shutil.copy(PROGRAMS / "time_hooks.py", cluster.path("/srv"))
    gpus = cluster.gpus["wide1"]
    for minor in list(gpus.cards)[-8:]:
        gpus.set_traits(minor, "hopper")
        gpus.add_process(minor, 1, 60, 40_000, period_s=0.23)
    variables = f"{HOOK_VARIABLES.replace('node1', 'wide1')} SLURM_JOB_GPUS=0,1,2,3,4,5,6,7"
    command = f"env {variables} /opt/gpu-metrics/bin/python3 /srv/time_hooks.py"
    printed, _ = cluster.spawn(command, host="wide1", stdout=subprocess.PIPE).communicate()
    ms = {name: median(times_ms) for name, times_ms in json.loads(printed).items()}
    yield compared("Prolog's wall time", ms["prolog"], ms["python"], "an empty Python", "ms", 1)
    epilog = partial(compared, theirs=ms["python"], beside="an empty Python", unit="ms", at_most=2)
    yield epilog("Epilog's wall time, 8 GPUs", ms["epilog"])
    # It waits for the driver to finish the sample that straddles the job's end.
    young = epilog(f"The same, for a job under {SHARPEN_END_UNDER_S} s", ms["young epilog"])
    yield young._replace(
        target=f"{young.target}, plus one sample of {DRIVER_SAMPLE_MS:.0f} ms",
        is_met=ms["young epilog"] <= 2 * ms["python"] + DRIVER_SAMPLE_MS,
    )
