"""A GPU as a template sees it."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gpu_metrics.model import hostlist
from gpu_metrics.model.gpu_names import names_on_nodes
from gpu_metrics.model.summary import Gpu, JobSummary, Step
from gpu_metrics.report.escapes import printable_throughout

# Fields that only reports have: each is computed from the GPU's index.
Extras = Mapping[str, Callable[[int], Any]]


class ShownGpu(Mapping[str, Any]):
    """Each field is made printable when it is asked for. Of a wide job's, few ever are."""

    __slots__ = ("_ascii", "_extras", "_gpu", "_index")

    def __init__(self, gpu: Mapping[str, Any], index: int, extras: Extras, *, ascii: bool) -> None:
        self._gpu, self._index, self._extras, self._ascii = gpu, index, extras, ascii

    def __getitem__(self, field: str) -> Any:
        if field in self._extras:
            return self._extras[field](self._index)
        return printable_throughout(self._gpu[field], ascii=self._ascii)

    def __iter__(self) -> Iterator[str]:
        return iter([*self._gpu, *self._extras])

    def __len__(self) -> int:
        return len(self._gpu) + len(self._extras)

    def __repr__(self) -> str:
        return repr(dict(self))


def labels_of(gpus: list[Gpu]) -> list[str]:
    """Such as `node1 GPU 0`. No two are alike."""
    return [f"{gpu['node']} {name}" for gpu, name in zip(gpus, names_on_nodes(gpus), strict=True)]


def with_gpu_labels(summary: JobSummary, labels: list[str]) -> dict[str, list[dict[str, Any]]]:
    """The processes and the steps, which a summary ties to their GPUs by UUID."""
    by_place = {
        (gpu["node"], gpu["uuid"]): label
        for gpu, label in zip(summary["gpus"], labels, strict=True)
    }

    def of_step(step: Step) -> list[str]:
        nodes = hostlist.expand(step["nodes"]) if step["uuids"] else []
        places = itertools.product(nodes, step["uuids"] or [])
        return [by_place[place] for place in places if place in by_place]

    return {
        "processes": [
            {
                **process,
                "gpu_label": by_place.get((process["node"], process["uuid"]), process["node"]),
            }
            for process in summary["processes"]
        ],
        "steps": [{**step, "gpu_labels": of_step(step)} for step in summary["steps"]],
    }
