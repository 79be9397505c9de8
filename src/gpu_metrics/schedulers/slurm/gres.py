"""The GPUs that the controller gave a job, from `scontrol -d show job`."""

import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from gpu_metrics.model import hostlist
from gpu_metrics.schedulers.slurm import commands
from gpu_metrics.schedulers.slurm.job_rows import controller_rows

_BLOCK = re.compile(r"\n   JOB_GRES=(\S*)\n((?:     Nodes=.*\n)*)")
_ENTRY = re.compile(r"(?:^|,)(\w+)(?::[^:,(]+)?:(\d+)(?:\(IDX:([\d,-]+)\)|\([^)]*\))?(?=,|$)")


class Gres(NamedTuple):
    counts: Counter[str]  # by kind: gpu, shard or mps
    gpu_positions: list[int]


class JobGres(NamedTuple):
    whole_job: Gres
    by_node: dict[str, Gres]  # the controller forgets these as soon as the job ends


def job_gres(job_id: str) -> JobGres | None:
    """None if the controller cannot or does not say."""
    with suppress(commands.SlurmError):
        if gres := parse_job_gres(commands.output("scontrol", "-d", "show", "job", job_id)):
            return gres
        # An array's id, or a leading component's, brings the records of its fellows too.
        for row in controller_rows(job_id):
            if row.raw_id == job_id and row.facts.display_id not in (None, job_id):
                return job_gres(str(row.facts.display_id))
    return None


def parse_job_gres(printed: str) -> JobGres | None:
    """None unless it is one record: a job's name and paths are printed raw, and can fake lines."""
    block = _BLOCK.search(printed)
    if not block or "\nJobId=" in printed or printed.count("\n   JOB_GRES=") != 1:
        return None
    total, node_lines = block.groups()
    by_node = {
        node: _parse(gres)
        for nodes, gres in re.findall(r"Nodes=(\S+) .* GRES=(\S+)", node_lines)
        for node in hostlist.expand(nodes)
    }
    return JobGres(_parse(total), by_node)


def _parse(text: str) -> Gres:
    gres = Gres(Counter(), [])
    for kind, count, positions in _ENTRY.findall(text):
        gres.counts[kind] += int(count)
        if kind == "gpu" and positions:
            gres.gpu_positions.extend(map(int, hostlist.expand_ranges(positions)))
    return gres
