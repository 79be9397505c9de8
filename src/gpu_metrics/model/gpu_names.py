"""A GPU's one name in all that people read: its node, and the number that the job's program saw."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from gpu_metrics.base.units import short_uuid


def name_on_node(gpu: Mapping[str, Any]) -> str:
    """Such as `GPU 1`. Where the number is not known, the UUID has to do."""
    return short_uuid(gpu["uuid"]) if gpu["number"] is None else f"GPU {gpu['number']}"


def gpu_name(gpu: Mapping[str, Any]) -> str:
    """Such as `node1 GPU 1`."""
    return f"{gpu['node']} {name_on_node(gpu)}"


def names_on_nodes(gpus: Sequence[Mapping[str, Any]]) -> list[str]:
    """For all of a job's GPUs. Those that `name_on_node` cannot tell apart also get a count."""
    names = [(gpu["node"], name_on_node(gpu)) for gpu in gpus]
    alike_count = Counter(names)
    so_far: Counter[tuple[str, str]] = Counter()
    distinct = []
    for key in names:
        so_far[key] += 1
        which = f" ({so_far[key]} of {alike_count[key]})" if alike_count[key] > 1 else ""
        distinct.append(key[1] + which)
    return distinct
