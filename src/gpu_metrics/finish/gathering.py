"""Which of a job's nodes merges its run, and when. It never waits, so a process can watch many."""

from functools import cached_property
from typing import Literal

from gpu_metrics.base import clock
from gpu_metrics.finish.site_store import SiteFinisher
from gpu_metrics.model import hostlist
from gpu_metrics.model.merge import accounts_for_all_gpus, newest_per_node
from gpu_metrics.model.part import NodePart
from gpu_metrics.store.archive import archived_run_of
from gpu_metrics.store.open_runs import CHECKPOINT, LEFT, PART, OpenRun

# A node with GPUs has shown itself in the store by this long after the job's end.
SIGN_OF_LIFE_S = 3.0

Move = Literal["merge", "wait", "leave"]


class Gathering:
    """As one node sees it, once its own part is in the store."""

    def __init__(
        self, open_run: OpenRun, own: NodePart, ended_s: float, finisher: SiteFinisher
    ) -> None:
        self._open_run, self._own, self._ended_s, self._finisher = open_run, own, ended_s, finisher

    def is_left_to_first_node(self) -> bool:
        """Whether that will merge our part, or has just done so."""
        node, first = self._own["node"], self._nodes[0]
        if node == first:
            return False
        absent = self._open_run.lacking([first, node], (PART, CHECKPOINT))
        return first not in absent or node in absent

    def next_move(self) -> Move:
        """`leave` means that another node merges the part, or else `sweep` does."""
        node, first = self._own["node"], self._nodes[0]
        age_s = clock.monotonic_s() - self._ended_s
        if self.is_left_to_first_node():
            return "leave"
        if node != first and age_s < SIGN_OF_LIFE_S:
            return "wait"
        if len(self._nodes) == 1 or self._is_late:
            return "merge"
        if node != first and self._first_node_with_gpus != node:
            return "leave"
        if age_s >= self._finisher.settings.merge_wait_s or not self._is_any_awaited(age_s):
            return "merge"
        return "wait"

    def _is_any_awaited(self, age_s: float) -> bool:
        awaited = self._open_run.lacking(self._nodes)
        if self._own["node"] in awaited:
            return False  # A sweep has merged them meanwhile.
        if awaited and age_s >= SIGN_OF_LIFE_S:
            # A node that gave the job no GPU runs none of our code, and will never report.
            absent = self._open_run.lacking(awaited, (CHECKPOINT,))
            return not (absent == awaited and self._first_node_with_gpus)
        return bool(awaited)

    @cached_property
    def _nodes(self) -> list[str]:
        """Without those that are known to have left the job."""
        nodes = hostlist.expand(self._own["job"]["nodes"])
        return (self._open_run.lacking(nodes, (LEFT,)) if nodes[1:] else nodes) or [
            self._own["node"]
        ]

    @cached_property
    def _is_late(self) -> bool:
        return archived_run_of(self._open_run.user, self._own, submit=None) is not None

    @cached_property
    def _first_node_with_gpus(self) -> str | None:
        """Known only when the nodes in the store hold all the job's GPUs between them."""
        parts = list(self._open_run.read(on_damage=lambda _: None).values())
        parts = newest_per_node(parts) if parts else []
        gpu_count = self._finisher.ending.gpu_count(self._open_run.job_id)
        nodes = set(self._nodes)
        staying = [part for part in parts if part["node"] in nodes]
        return staying[0]["node"] if accounts_for_all_gpus(staying, gpu_count) else None
