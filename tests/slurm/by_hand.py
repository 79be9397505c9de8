"""The real Prolog, run by hand on node1 with variables that Slurm gives only on other set-ups."""

import json

from tests.cluster import wait_until

HOOK_VARIABLES = (
    "SLURM_JOB_ID=900000 SLURM_JOB_UID=$(id -u alice) SLURM_JOB_GID=$(id -g alice) "
    "SLURM_JOB_USER=alice SLURM_CLUSTER_NAME=testing SLURMD_NODENAME=node1 SLURM_NODELIST=node1 "
    "SLURM_JOB_WORK_DIR=/home/alice SLURM_CONF=/etc/slurm/slurm.conf"
)


def part_after_prolog(cluster, variables, wrapper=""):
    hook = "/run/gpu-metrics/900000.node1"
    prolog = f"{wrapper} env -i {HOOK_VARIABLES} {variables} /etc/gpu-metrics/prolog"
    started = cluster.spawn(prolog, host="node1")
    read = f"cat {hook}/state/checkpoint.json"
    part = wait_until(lambda: cluster.attempt(read, host="node1").stdout, "a checkpoint")
    cluster.run(f"echo stop 1<>{hook}/control", host="node1")
    wait_until(lambda: not cluster.our_processes(), "the sampler")
    started.wait()
    runs = "{/run/gpu-metrics/node,/var/lib/gpu-metrics/state}/runs"
    cluster.run(f"rm -r {hook} {runs}/900000.* /srv/store/*/*/open/900000.0", host="node1")
    return json.loads(part)
