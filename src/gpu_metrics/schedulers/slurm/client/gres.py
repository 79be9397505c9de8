"""The GPUs that the controller gave a job, from `scontrol -d show job`.

That prints a job's name, comment and paths raw, so they can forge any line. But it prints times in
a format of our choice. Each call puts a new mark in that format, which no job's text can hold.
"""

import os
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from gpu_metrics.model import hostlist
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.job_rows import controller_rows

_BLOCK = re.compile(r"Spec=\S+\n   JOB_GRES=(\S*)\n((?:     Nodes=.*\n)*)")
# Such as gpu:a100:2(IDX:0,2), shard:3(0/4,3/4) or, without device files, gpu(CNT:2).
_ENTRY = re.compile(r"(?:^|,)(\w+)(?::[^:,(]+)?(?::(\d+)(?:\(([^)]*)\))?|\(CNT:(\d+)\))(?=,|$)")


class Gres(NamedTuple):
    counts: Counter[str]  # by kind: gpu, shard or mps
    positions: list[int]

    @property
    def has_gpus(self) -> bool:
        return any(self.counts[kind] for kind in ("gpu", "shard", "mps"))


class JobGres(NamedTuple):
    whole_job: Gres
    by_node: dict[str, Gres]  # the controller forgets these as soon as the job ends


def job_gres(job_id: str) -> JobGres | None:
    """None if the controller cannot or does not say."""
    with suppress(commands.SlurmError):
        mark = f"@{os.urandom(8).hex()}"
        environ = commands.environment() | {"SLURM_TIME_FORMAT": f"%s{mark}"}
        done = commands.run("scontrol", "-d", "show", "job", job_id, environ=environ)
        if gres := parse_job_gres(os.fsdecode(done.stdout), mark):
            return gres
        # An array's id, or a leading component's, brings the records of its fellows too.
        for row in controller_rows(job_id):
            if row.raw_id == job_id and row.facts.display_id not in (None, job_id):
                return job_gres(str(row.facts.display_id))
    return None


def parse_job_gres(printed: str, mark: str) -> JobGres | None:
    """None unless it is one record. Slurm prints no free text between its last time and this."""
    is_one_record = len(re.findall(rf"SubmitTime=\d+{mark}", printed)) == 1
    block = _BLOCK.search(printed.rpartition(mark)[2])
    if not (is_one_record and block):
        return None
    total, node_lines = block.groups()
    by_node = {
        node: _parse(gres)
        for nodes, gres in re.findall(r"Nodes=(\S+) .* GRES=(\S*)", node_lines)
        for node in hostlist.expand(nodes)
    }
    is_forgotten = not any(gres.counts for gres in by_node.values())
    return JobGres(_parse(total), {} if is_forgotten else by_node)


def _parse(text: str) -> Gres:
    gres = Gres(Counter(), [])
    for kind, count, detail, bare_count in _ENTRY.findall(text):
        gres.counts[kind] += int(count or bare_count)
        if kind in ("gpu", "shard", "mps"):
            gres.positions.extend(_positions(detail))
    return gres


def _positions(detail: str) -> list[int]:
    if listed := re.fullmatch(r"IDX:([\d,-]+)", detail):
        return list(map(int, hostlist.expand_ranges(listed[1])))
    # The job's units, and all the units, of each GPU in turn.
    held_units = re.findall(r"(\d+)/\d+", detail)
    return [position for position, units in enumerate(held_units) if int(units)]
