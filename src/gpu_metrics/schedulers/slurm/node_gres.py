"""The Gres= of a node: how many GPUs, shards and MPS units Slurm takes it to have."""

import re
from collections import Counter

from gpu_metrics.base.errors import Failure
from gpu_metrics.model import hostlist
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.conf import SlurmConf, pairs_in


def configured_gres(conf: SlurmConf, node: str) -> str | None:
    """None for a dynamic node, which slurm.conf does not have."""
    default = ""
    for line in conf.lines:
        values = {key.lower(): value for key, value in pairs_in(line)}
        names = values.get("nodename", "")
        if names.upper() == "DEFAULT":
            default = values.get("gres", default)
        elif node in hostlist.expand(names):
            return values.get("gres", default)
    return None


def registered_gres(node: str) -> str:
    """As the controller has it, without the sockets that it adds."""
    found = re.search(r"(?m)^ +Gres=(\S+)", commands.output("scontrol", "show", "node", node))
    if not found:
        raise Failure(f"Slurm does not say which GPUs {node} has")
    return re.sub(r"\([^)]*\)", "", found[1])


def counts_in(gres: str) -> Counter[str]:
    """By kind, from such as gpu:a100:2,gpu:h100,shard:1K."""
    counts = Counter[str]()
    for entry in filter(None, gres.split(",")):
        kind, *details = entry.lower().split(":")
        number = re.fullmatch(r"(\d+)([kmg]?)", details[-1]) if details else None
        counts[kind] += int(number[1]) * 1024 ** " kmg".index(number[2] or " ") if number else 1
    return counts
