"""The cluster's nodes, partitions, QOS, users and controller, as Slurm's programs print them."""

import re

from gpu_metrics.base.text import readable
from gpu_metrics.schedulers.slurm.client import commands, fields
from gpu_metrics.schedulers.slurm.client.commands import SlurmError

Printed = dict[str, str]

_NODE_FIELDS = (
    "NodeList PartitionName StateLong CPUsState FreeMem Memory Gres GresUsed UserLong Reason "
    "TimeStamp Features_act StateComplete"
)
_USER_FIELDS = ("User", "DefaultAccount", "Account", "DefaultQOS", "QOS")


def nodes() -> list[Printed]:
    """A row for each node in each of its partitions."""
    return as_text(commands.sinfo(_NODE_FIELDS.split(), "--Node"))


def reservations_by_node() -> dict[str, str]:
    """The active ones. Older releases of sinfo cannot tell."""
    names: dict[str, list[str]] = {}
    for row in _shown("reservation"):
        for node in (row.get("State") == "ACTIVE" and fields.hosts(row.get("Nodes", ""))) or ():
            names.setdefault(node, []).append(row["ReservationName"])
    return {node: ",".join(of_node) for node, of_node in names.items()}


def partitions() -> list[Printed]:
    return _shown("partition")


def _shown(kind: str) -> list[Printed]:
    printed = readable(commands.output("scontrol", "--all", "--oneliner", "show", kind))
    lines = re.findall(rf"(?m)^{kind.title()}Name=.*", printed)
    return [dict(re.findall(r"(?:^| )(\w+)=(\S*)", line)) for line in lines]


def qos() -> list[Printed]:
    header, *lines = _sacctmgr("qos") or [""]
    return _rows(header.split("|"), lines)


def users() -> list[Printed]:
    """A row for each association. sacctmgr's own heads are abbreviated."""
    _, *lines = _sacctmgr("user", "withassoc", f"format={','.join(_USER_FIELDS)}") or [""]
    return _rows(list(_USER_FIELDS), lines)


def accounted_clusters() -> list[str]:
    return _sacctmgr("cluster", "format=Cluster")[1:]


def controller_counts() -> dict[str, int]:
    """The lines of sdiag that are a name and a number, such as agent_queue_size."""
    found = re.findall(r"(?m)^(\w[\w ]*): +(\d+)$", commands.output("sdiag"))
    return {name.lower().replace(" ", "_"): int(number) for name, number in found}


def as_text(rows: list[Printed]) -> list[Printed]:
    return [{name: readable(value) for name, value in row.items()} for row in rows]


def _sacctmgr(*words: str) -> list[str]:
    return readable(commands.output("sacctmgr", "--parsable2", "show", *words)).splitlines()


def _rows(heads: list[str], lines: list[str]) -> list[Printed]:
    for number, line in enumerate(lines, 2):
        if line.count("|") != len(heads) - 1:
            raise SlurmError(f"line {number} of what sacctmgr printed does not fit its header")
    return [dict(zip(heads, line.split("|"), strict=True)) for line in lines]
