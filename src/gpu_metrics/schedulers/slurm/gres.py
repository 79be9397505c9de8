"""The GPUs that the controller gave a job, from `scontrol -d show job`."""

import re
from collections import Counter
from typing import NamedTuple

from gpu_metrics.model import hostlist
from gpu_metrics.schedulers.slurm import commands

_BLOCK = re.compile(r"\n   JOB_GRES=(\S*)\n((?:     Nodes=.*\n)*)")
_ENTRY = re.compile(r"(?:^|,)(\w+)(?::[^:,(]+)?:(\d+)(?:\(IDX:([\d,-]+)\)|\([^)]*\))?(?=,|$)")


class Gres(NamedTuple):
    counts: Counter[str]  # by kind: gpu, shard or mps
    gpu_positions: list[int]


class JobGres(NamedTuple):
    whole_job: Gres
    by_node: dict[str, Gres]  # the controller forgets these as soon as the job ends


def job_gres(job_id: str) -> JobGres | None:
    return parse_job_gres(commands.output("scontrol", "-d", "show", "job", job_id), job_id)


def parse_job_gres(printed: str, job_id: str) -> JobGres | None:
    """None also when in doubt: a job's name and paths are printed raw, and can imitate lines."""
    # An array's id, or a leading component's, brings the records of its fellows too.
    records = re.split(r"^(?=JobId=\d+ )", printed, flags=re.MULTILINE)[1:]
    ours = [record for record in records if record.startswith(f"JobId={job_id} ")]
    is_genuine = all(
        record.count("\n   UserId=") == 1 and record.count("\n   JOB_GRES=") <= 1
        for record in records
    )
    if len(ours) != 1 or not is_genuine or not (block := _BLOCK.search(ours[0])):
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
