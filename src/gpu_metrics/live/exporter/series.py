"""From one reading of the GPUs to Prometheus' series."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from prometheus_client.metrics_core import Metric

from gpu_metrics.base.text import printable
from gpu_metrics.devices.meter import GpuNow
from gpu_metrics.live.exporter import names
from gpu_metrics.live.exporter.config import Config
from gpu_metrics.live.exporter.pods import Container
from gpu_metrics.live.holders import Holder, Holders, holder_of

Labels = Mapping[str, object]

# dcgm-exporter calls these counters, but the client would then add _total to their names.
_UNTYPED = ("_CONSUMPTION", "_COUNTER", "_BANDWIDTH_TOTAL")


class NodeNow(NamedTuple):
    host: str
    cards: list[GpuNow]
    holders: Holders
    containers: dict[str, list[Container]]


class Families:
    def __init__(self, config: Config) -> None:
        self._custom_labels = dict(config.custom_labels)
        self._metrics: dict[str, Metric] = {}
        self._seen: set[object] = set()

    def add(self, name: str, text: str, labels: Labels, value: float) -> None:
        texts = {key: "" if v is None else printable(str(v)) for key, v in labels.items()}
        # Prometheus would refuse a second series with the same labels.
        if (key := (name, *texts.items())) in self._seen:
            return
        self._seen.add(key)
        kind = "unknown" if name.endswith(_UNTYPED) else "gauge"
        metric = self._metrics.setdefault(name, Metric(name, text, kind))
        metric.add_sample(name, texts | self._custom_labels, round(value, 6))

    def __iter__(self) -> Iterator[Metric]:
        return iter(self._metrics.values())


def add_gpus(families: Families, node: NodeNow, config: Config, *, as_dcgm: bool) -> None:
    table = names.DCGM if as_dcgm else names.AMD
    prefix = "" if as_dcgm else config.prefix
    wanted = set(config.fields)
    if as_dcgm:
        # A list of AMD's fields picks the same figures under the other names.
        figures = {name.figure for name in names.AMD if name.name in wanted}
        wanted |= {name.name.lower() for name in table if name.figure in figures}

    def add(name: str, text: str, labels: Labels, value: float) -> None:
        if not wanted or name.lower() in wanted:
            families.add(prefix + name, text, labels, value)

    if not as_dcgm:
        add(names.NODES_TOTAL, "GPUs on the node", {"hostname": node.host}, len(node.cards))
    for card in node.cards:
        if config.indexes is not None and card.identity.card_index not in config.indexes:
            continue
        where = {"gpu_id": card.identity.card_index, "hostname": node.host}
        families.add("gpu_metrics_gpu_up", "1 if the GPU answered", where, not card.fault)
        for gpu in _parts(card):
            for job, labels in _label_sets(card, gpu, node, config, as_dcgm):
                for name in table:
                    if (value := getattr(gpu.figures, name.figure)) is not None:
                        add(name.name, name.help, labels | dict(name.labels), value * name.factor)
                if as_dcgm:
                    continue
                add(names.HEALTH, "1 if the GPU answers, or else 0", labels, not gpu.fault)
                for pid, units in _compute_units(gpu, job):
                    text = "Compute units that a process occupies"
                    add(names.OCCUPANCY, text, labels | {"process_id": pid}, units)


def _parts(card: GpuNow) -> list[GpuNow]:
    """Memory and jobs count once, for the slices. Power and the rest stay with the card."""
    if not card.slices:
        return [card]
    figures = card.figures._replace(
        mem_used_bytes=None, mem_reserved_bytes=None, mem_total_bytes=None
    )
    return [GpuNow(card.identity, figures), *card.slices]


def _label_sets(
    card: GpuNow, gpu: GpuNow, node: NodeNow, config: Config, as_dcgm: bool
) -> Iterator[tuple[Holder | None, dict[str, object]]]:
    """One for each job and container on the GPU."""
    jobs: list[Holder | None] = [*node.holders.jobs_on(gpu)]
    containers = [c for name in gpu.identity.plugin_ids for c in node.containers.get(name, ())]
    for job, container in itertools.product(jobs or [None], containers or [Container("", "", "")]):
        if as_dcgm:
            labels = names.dcgm_labels(card.identity, gpu.identity, node.host)
            labels |= container._asdict() | {"hpc_job": job and job.job_id}
            yield job, {name: value for name, value in labels.items() if value not in (None, "")}
            continue
        labels = names.amd_labels(gpu.identity, node.host) | container._asdict()
        labels["kfd_process_id"] = ",".join(str(process.pid) for process in gpu.processes or ())
        if job:
            labels |= {"job_id": job.job_id, "job_user": job.user}
            labels |= {"job_partition": job.partition, "cluster_name": job.cluster}
        optional = [name for name in names.OPTIONAL_LABELS if name in config.labels]
        yield job, {name: labels.get(name) for name in (*names.FIXED_LABELS, *optional)}


def _compute_units(gpu: GpuNow, job: Holder | None) -> Iterator[tuple[int, int]]:
    """A process goes under its own job's labels only."""
    for process in gpu.processes or ():
        if process.compute_units is not None:
            own_id = getattr(holder_of(process.pid), "job_id", None)
            if job is None or own_id in (None, job.job_id):
                yield process.pid, process.compute_units
