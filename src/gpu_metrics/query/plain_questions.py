"""Answers from records in memory. index/questions.py gives the same ones from the index."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from gpu_metrics.query.index.schema import IDENTITY
from gpu_metrics.query.records import Record
from gpu_metrics.query.selection import GPU_KEYS, Selection
from gpu_metrics.query.tally import Tally, tallies, tally_of


class PlainQuestions:
    """Given the runs of the selection's users and period. The caller sorts and cuts."""

    def __init__(self, records: list[Record], selection: Selection) -> None:
        wanted, idle_s = selection.of_runs(), selection.idle_s
        self._runs = [
            run
            for run in records
            if _fits(run, wanted) and (idle_s is None or (run["idle_now_s"] or -1) >= idle_s)
        ]
        self._wanted_of_gpus = selection.of_gpus()

    def total(self) -> Tally:
        return tally_of(self._gpus() if self._wanted_of_gpus else self._runs)

    def tallies(self, keys: Sequence[str], sort: str, count: int | None) -> tuple[list[Tally], int]:
        is_by_gpu = self._wanted_of_gpus or set(keys) & set(GPU_KEYS)
        every = tallies(self._gpus() if is_by_gpu else self._runs, keys)
        return every, len(every)

    def runs(self, sort: str, count: int | None) -> list[Record]:
        if not self._wanted_of_gpus:
            return self._runs
        run_keys = {gpu["run_key"] for gpu in self._gpus()}
        return [run for run in self._runs if run["run_key"] in run_keys]

    def suspect_gpus(self) -> list[Record]:
        return [gpu for gpu in self._gpus() if gpu["is_suspect"]]

    def exposures(self) -> list[Record]:
        by_node, by_gpu = defaultdict(list), defaultdict(list)
        for gpu in self._gpus():
            if gpu["is_seen"]:
                by_node[gpu["cluster"], gpu["node"]].append(gpu)
                by_gpu[gpu["cluster"], gpu["node"], gpu["uuid"]].append(gpu)
        of_node = {
            node: {"node_runs": _count(gpus, "run_key"), "node_users": _count(gpus, "uid")}
            for node, gpus in by_node.items()
        }
        return [
            {
                "cluster": cluster,
                "node": node,
                "uuid": uuid,
                "model": min(
                    (gpu["model"] for gpu in gpus if gpu["model"] is not None), default=None
                ),
                "runs": len(gpus),
                "users": _count(gpus, "uid"),
                "gpu_hours": math.fsum(gpu["gpu_hours"] or 0 for gpu in gpus),
                "last_at": max(gpu["counted_at"] for gpu in gpus),
                **of_node[cluster, node],
            }
            for (cluster, node, uuid), gpus in by_gpu.items()
        ]

    def _gpus(self) -> list[Record]:
        return [
            {column: run[column] for column in IDENTITY} | share
            for run in self._runs
            for share in run["shares"]
            if _fits(share, self._wanted_of_gpus)
        ]


def _fits(record: Mapping[str, Any], wanted: dict[str, list[str]]) -> bool:
    return all((record[column] or "").lower() in values for column, values in wanted.items())


def _count(records: list[Record], column: str) -> int:
    return len({record[column] for record in records})
