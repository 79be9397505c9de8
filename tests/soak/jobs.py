"""The kinds of job in the soak, and a seeded plan of them."""

import random
import shlex
from typing import NamedTuple

USERS = ("alice", "bob", "carol")
FAILURE_STATUS = 7
ARRAY_TASKS = 6
# The controller may be down just then.
_TELL_SLURM = "until {}; do sleep 1; done"
_REQUEUE = _TELL_SLURM.format("scontrol requeue $SLURM_JOB_ID")
_CANCEL = _TELL_SLURM.format("scancel $SLURM_JOB_ID")
_TIME_OUT = _TELL_SLURM.format("scontrol update job=$SLURM_JOB_ID EndTime=now+2")
_SHRINK = _TELL_SLURM.format("scontrol update job=$SLURM_JOB_ID NumNodes=1")

# Not every release of Slurm names a shard's card. These are the minors of node2.
_FIND_CARD = "for GPU in 1 4 3 5; do [ -r /dev/nvidia$GPU ] && break; done; export GPU"


class Kind(NamedTuple):
    weight: int
    options: str
    script: str  # {work} is a seeded load on the GPUs
    state: str = "COMPLETED"
    program: str = "sbatch"
    jobs: int = 1  # that Slurm makes of it
    is_measured: bool = True


ONE = "-p plain --gres=gpu:1"
TWO_NODES = "-p plain -N2 --gres=gpu:2"
KINDS = {
    "one-gpu": Kind(30, ONE, "{work}"),
    "four-gpus": Kind(6, "-p plain --gres=gpu:4", "{work}"),
    "small-node": Kind(6, "-p gpu --gres=gpu:1", "{work}"),
    "instant": Kind(4, ONE, "true"),
    "idle": Kind(3, ONE, "sleep {seconds}"),
    # Long enough for its checkpoint to be copied a second time.
    "long": Kind(1, ONE, "work 60 {util_pct} {period_s} {mem_mib}"),
    "failed": Kind(4, ONE, f"{{work}}; exit {FAILURE_STATUS}", "FAILED"),
    "steps": Kind(3, "-p plain --gres=gpu:2", "srun {work} && srun --gres=gpu:1 {work}"),
    "phases": Kind(2, ONE, "gpu-metrics mark warm-up; sleep 1; gpu-metrics mark train; {work}"),
    "two-nodes": Kind(5, TWO_NODES, "srun {work}"),
    "three-nodes": Kind(1, "-p plain -N3 --gres=gpu:1", "srun {work}"),
    "idle-node": Kind(1, TWO_NODES, "{work}"),
    "array": Kind(3, f"{ONE} --array=1-{ARRAY_TASKS}", "{work}", jobs=ARRAY_TASKS),
    "heterogeneous": Kind(
        2,
        "-p wide -w wide1 --gres=gpu:1 : -p wide -w wide2 --gres=gpu:2",
        # Slurm tells every component's tasks the leader's id.
        "srun --het-group=1 env SLURM_JOB_ID=$SLURM_JOB_ID_HET_GROUP_1 {work} & {work} && wait $!",
        jobs=2,
    ),
    "srun": Kind(4, ONE, "{work}", program="srun"),
    "salloc": Kind(3, ONE, "srun {work}", program="salloc"),
    "cancelled": Kind(4, ONE, f"{{work}}; {_CANCEL}; sleep 999", "CANCELLED"),
    "timed-out": Kind(1, f"{ONE} --time=10", f"{{work}}; {_TIME_OUT}; sleep 999", "TIMEOUT"),
    "requeued": Kind(
        3, ONE, f'{{work}}; [ "$SLURM_RESTART_COUNT" ] || {{{{ {_REQUEUE}; sleep 999; }}}}'
    ),
    "suspended": Kind(1, ONE, "{work}; touch suspend.$SLURM_JOB_ID; until-told"),
    "shrunk": Kind(1, TWO_NODES, f"srun {{work}} && {_SHRINK} && {{work}}"),
    "opted-out": Kind(2, f"{ONE} --gpu-metrics=off", "{work}", is_measured=False),
    "no-gpus": Kind(3, "-p mixed", "sleep {seconds}", is_measured=False),
}
# For a site with Types, shards, MPS and MIG slices.
SHARING_KINDS = {
    "typed": Kind(2, "-p gpu --gres=gpu:h100:1", "{work}"),
    "shard": Kind(3, "-p gpu --gres=shard:1", f"{_FIND_CARD}; {{process}}"),
    "mps": Kind(1, "-p split --gres=mps:50", "GPU=0 {process}"),
    "slice": Kind(2, "-p split --gres=gpu:3g.40gb:1", "{process}"),
}
EVERY_KIND = KINDS | SHARING_KINDS


class Submission(NamedTuple):
    name: str  # KIND.NUMBER
    user: str
    command: str
    has_report: bool

    @property
    def kind(self):
        return kind_of(self.name)


def kind_of(job_name):
    return EVERY_KIND[job_name.partition(".")[0]]


def plan(seed, job_count, kinds):
    """Each kind comes once before chance picks the rest. Slurm makes `job_count` jobs of them."""
    chance = random.Random(f"jobs {seed}")
    first = chance.sample(list(kinds), len(kinds))
    submissions = []
    while job_count:
        (drawn,) = chance.choices(list(kinds), [kind.weight for kind in kinds.values()])
        name = first.pop() if first else drawn
        if kinds[name].jobs <= job_count:
            submissions.append(_submission(f"{name}.{len(submissions)}", chance))
            job_count -= kinds[name].jobs
    return submissions


def _submission(name, chance):
    kind = kind_of(name)
    load = {
        "seconds": round(chance.uniform(1, 12), 1),
        "util_pct": chance.randint(5, 100),
        # The truth is counted in steps, with which a short period must not keep time.
        "period_s": chance.choice((0.01031, 0.0537, 0.3, 1, 2)),
        "mem_mib": chance.randint(1000, 30000),
    }
    script = kind.script.format(
        work="work {seconds} {util_pct} {period_s} {mem_mib}".format(**load),
        process="gpu-process {seconds} 20 2000".format(**load),
        **load,
    )
    has_report = kind.is_measured and chance.random() < 0.25
    flags = f"-J {name}" + " --gpu-metrics" * has_report
    options = " : ".join(f"{flags} {each}" for each in kind.options.split(" : "))
    if kind.program == "sbatch":
        content = shlex.quote(f"#!/bin/sh\n{script}\n")
        command = f"printf %s {content} >{name}.sh; sbatch -Q {options} {name}.sh"
    else:
        command = f"{kind.program} {options} sh -c {shlex.quote(script)} >{name}.out 2>&1"
    return Submission(name, chance.choice(USERS), command, has_report)
