"""A GPU's one name in all that people read: its node, and the number that the job's program saw."""

from collections.abc import Mapping
from typing import Any

from gpu_metrics.base.units import short_uuid
from gpu_metrics.model.part import NodePart


def numbers_of(part: NodePart) -> list[int | None]:
    """For each of its GPUs."""
    return list(range(len(part["gpus"])))


def name_on_node(gpu: Mapping[str, Any]) -> str:
    """Such as `GPU 1`. Where the number is not known, the UUID has to do."""
    return short_uuid(gpu["uuid"]) if gpu["number"] is None else f"GPU {gpu['number']}"


def gpu_name(gpu: Mapping[str, Any]) -> str:
    """Such as `node1 GPU 1`."""
    return f"{gpu['node']} {name_on_node(gpu)}"
