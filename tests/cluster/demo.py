"""`make demo-slurm`: from installation to sacct, on the throw-away cluster."""

import sys

from tests.cluster import STORE, Cluster, why_unavailable

TRAIN_SH = """\
#!/bin/sh
echo "training on $SLURM_JOB_NODELIST"
srun gpu-load 15 92,0 0.7 61000
"""


def type_in(cluster, command):
    output = cluster.run(command, "alice")
    print(f"\nalice$ {command}\n{output}", end="", flush=True)
    return output


def main():
    if reason := why_unavailable():
        sys.exit(f"No demo: {reason}.")
    print("Starting real Slurm in namespaces. The GPUs are SIMULATED, by a stand-in driver.")
    with Cluster() as cluster:
        print(f"\nroot# gpu-metrics install slurm --store {STORE}\n{cluster.install()}", end="")
        print("\n(Those edits are now made. Bob keeps the other GPUs busy meanwhile.)")
        cluster.configure(advice_after="10s")
        cluster.run(f"cat >train.sh <<'END'\n{TRAIN_SH}END", "alice")
        neighbour = cluster.submit("-N2 --gres=gpu:2", "srun gpu-load 15 100", "bob")
        cluster.wait_running(neighbour)
        job = type_in(cluster, "sbatch -N2 --gres=gpu:2 --gpu-metrics train.sh").split()[-1]
        cluster.settle(job)
        type_in(cluster, f"sacct -X -j {job} -o JobID,AdminComment%-100")
        type_in(cluster, f"cat slurm-{job}.out")
        type_in(cluster, "ls -l gpu-metrics-*")
        type_in(cluster, f"gpu-metrics show {job}")


main()
