"""What `gpu-metrics` prints by itself: one schema, as JSON, CSV or a table."""

import json
from datetime import datetime, timezone
from typing import Any

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.units import count
from gpu_metrics.devices.gpu import MIB
from gpu_metrics.devices.meter import GpuNow, whole
from gpu_metrics.live import meanings
from gpu_metrics.live.environment import Environment
from gpu_metrics.model import formats
from gpu_metrics.report.columns import table_lines
from gpu_metrics.report.escapes import csv_cell, printable_throughout
from gpu_metrics.report.key import key_lines

Snapshot = dict[str, Any]

# Each figure's JSON key, CSV column, and its head, width and unit in the table.
_FIGURES = (
    ("GPUUtilization", "gpu_util_pct", "Util%", 6, "%"),
    ("MemoryUtilization", "mem_util_pct", "Mem%", 6, "%"),
    ("MemoryUsedMiB", "mem_used_mib", "MemUsed", 10, "MiB"),
    ("MemoryTotalMiB", "mem_total_mib", "MemTotal", 10, "MiB"),
    ("TemperatureCelsius", "temp_c", "Temp", 6, "°C"),
    ("PowerDrawWatts", "power_w", "Power", 6, "W"),
    ("PowerLimitWatts", "power_limit_w", "", 0, "W"),
    ("PCIeTxKBps", "pcie_tx_kbps", "PCIeTx", 10, "KB/s"),
    ("PCIeRxKBps", "pcie_rx_kbps", "PCIeRx", 10, "KB/s"),
    ("NVLinkTxMBps", "nvlink_tx_mbps", "NVLTx", 10, "MB/s"),
    ("NVLinkRxMBps", "nvlink_rx_mbps", "NVLRx", 10, "MB/s"),
)
CSV_HEADER = ",".join(
    (
        *("orchestrator", "node", "job_id", "task_rank", "index", "uuid", "name"),
        *(column for _, column, *_ in _FIGURES),
        *("is_mig_instance", "parent_index", "mig_profile", "driver_version"),
    )
)
_NAME_WIDTH = 22


def chosen(cards: list[GpuNow], uuids: list[str] | None, index: int | None) -> list[GpuNow]:
    """A card in MIG mode gives way to its slices."""
    if index is not None:
        if index >= len(cards):
            visible = f"{count(len(cards), 'GPU')} can be seen here, numbered from 0"
            raise Failure(f"collection failed: there is no GPU {index}; {visible}")
        return list(cards[index].slices or [cards[index]])
    gpus = [gpu for card in cards for gpu in card.slices or [card]]
    return [gpu for gpu in gpus if uuids is None or gpu.identity.uuid in uuids]


def snapshot_of(environment: Environment, gpus: list[GpuNow]) -> Snapshot:
    versions = filter(None, (gpu.identity.driver_version for gpu in gpus))
    return {
        "environment": {key: value for key, value in environment._asdict().items() if value != ""},
        **({"driver_version": version} if (version := next(versions, None)) else {}),
        "collected_at": datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "devices": [_device(gpu) for gpu in gpus] or None,
        "schema": formats.SNAPSHOT.version,
    }


def _device(gpu: GpuNow) -> dict[str, Any]:
    identity, figures = gpu.identity, gpu.figures
    is_slice = identity.slice_index is not None
    return {
        "Index": identity.slice_index if is_slice else identity.card_index,
        "UUID": identity.uuid,
        "Name": identity.name,
        "GPUUtilization": whole(figures.util_pct),
        "MemoryUtilization": whole(figures.mem_activity_pct),
        "MemoryUsedMiB": whole(figures.mem_used_bytes, MIB),
        "MemoryTotalMiB": whole(figures.mem_total_bytes, MIB),
        "TemperatureCelsius": whole(figures.temp_c),
        "PowerDrawWatts": whole(figures.power_w),
        "PowerLimitWatts": whole(figures.power_limit_w),
        "PCIeTxKBps": whole(figures.pcie_tx_kib_per_s),
        "PCIeRxKBps": whole(figures.pcie_rx_kib_per_s),
        "NVLinkTxMBps": whole(figures.link_tx_kib_per_s, 1024),
        "NVLinkRxMBps": whole(figures.link_rx_kib_per_s, 1024),
        "IsMIGInstance": is_slice,
        "ParentIndex": identity.card_index if is_slice else 0,
        "MigProfile": identity.mig_profile or "",
    }


def as_json(snapshot: Snapshot, *, one_line: bool) -> str:
    return (
        json.dumps(snapshot, separators=(",", ":")) if one_line else json.dumps(snapshot, indent=2)
    )


def csv_rows(snapshot: Snapshot) -> list[str]:
    where = snapshot["environment"]
    job = (where["job_id"], where["task_rank"]) if "job_id" in where else (None, None)
    rows = [
        (
            *(where["orchestrator"], where["node"], *job, gpu["Index"], gpu["UUID"], gpu["Name"]),
            *(gpu[key] for key, *_ in _FIGURES),
            gpu["IsMIGInstance"],
            gpu["ParentIndex"] if gpu["IsMIGInstance"] else None,
            gpu["MigProfile"],
            snapshot.get("driver_version"),
        )
        for gpu in snapshot["devices"] or ()
    ]
    return [",".join(map(csv_cell, row)) for row in rows]


def as_table(snapshot: Snapshot, *, ascii: bool) -> str:
    snapshot = printable_throughout(snapshot, ascii=ascii)
    where = snapshot["environment"]
    facts = {
        "Node": where["node"],
        "Job": where.get("job_id"),
        "Rank": where["task_rank"] if "job_id" in where else None,
        "Pod": where.get("pod_name"),
        "Namespace": where.get("namespace"),
        "Partition": where.get("partition"),
        "Driver": snapshot.get("driver_version"),
    }
    banner = f"Environment : {where['orchestrator']}"
    banner += "".join(f"  |  {label}: {fact}" for label, fact in facts.items() if fact is not None)
    shown = [figure for figure in _FIGURES if figure[2]]
    rows = []
    for gpu in snapshot["devices"] or ():
        label = str(gpu["Index"])
        if gpu["IsMIGInstance"]:
            label = f"gpu{gpu['ParentIndex']}/inst{label}"
        name = gpu["Name"] or "-"
        if len(name) > _NAME_WIDTH:
            name = name[: _NAME_WIDTH - 1] + ("~" if ascii else "…")
        cells = ["-" if gpu[key] is None else f"{gpu[key]}{unit}" for key, *_, unit in shown]
        rows.append([label, name, *(cell.replace("°", "") if ascii else cell for cell in cells)])
    lines = table_lines(
        ["GPU", "Name", *(head for _, _, head, _, _ in shown)],
        rows,
        [True, True, *(False for _ in shown)],
        least_widths=[5, _NAME_WIDTH, *(width for *_, width, _ in shown)],
        is_ruled=True,
    )
    return "\n".join((banner, "", *lines))


def key_to_table(snapshot: Snapshot) -> list[str]:
    has_slices = any(gpu["IsMIGInstance"] for gpu in snapshot["devices"] or ())
    return key_lines(meanings.OF_SNAPSHOT | (meanings.OF_SNAPSHOT_SLICE if has_slices else {}))


def plan(environment: Environment, form: str, device: str, interval: str) -> str:
    """For --dry-run."""
    job = environment.job_id and f"{environment.job_id} / {environment.task_rank}"
    rows = {
        "Environment": environment.orchestrator,
        "Node": environment.node,
        "Job / Rank": job,
        "Pod": environment.pod_name,
        "Namespace": environment.namespace,
        "Partition": environment.partition,
        "Output format": form,
        "Device filter": device,
        "Interval": interval,
    }
    return "\n".join(f"{k:<14}: {text}" for k, text in printable_throughout(rows).items() if text)
