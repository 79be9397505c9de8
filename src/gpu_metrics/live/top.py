"""The rows and columns of `top`."""

import itertools
from collections.abc import Iterable
from typing import Any

from gpu_metrics.base import proc
from gpu_metrics.devices.meter import GpuNow, ProcessNow, scaled, whole
from gpu_metrics.live.holders import Holder, Holders, holder_of
from gpu_metrics.live.meanings import OF_GPU_FIELDS, OF_PROCESS_FIELDS
from gpu_metrics.report.columns import GAP, table_lines
from gpu_metrics.report.escapes import printable_throughout

TopRow = dict[str, Any]

GPU_COLUMNS = (
    *("device", "sm_util_pct", "mem_util_pct", "mem_used", "mem_total", "temp_c", "power_mw"),
    *("job", "user"),
)
GPU_FIELDS = tuple(OF_GPU_FIELDS)
PROCESS_COLUMNS = ("pid", "comm", "job", "user", "devices", "mem_used", "sm_util_pct_max", "mps")
PROCESS_FIELDS = tuple(OF_PROCESS_FIELDS)
SEVERAL_DEVICES = 255
_TEXTS = ("job", "user", "comm", "uuid", "name", "fault", "mps")


def device_figures(gpu: GpuNow) -> dict[str, int | None]:
    """Under gpu_top's names, which the BPF maps share."""
    figures = gpu.figures
    values = {
        "sm_util_pct": figures.util_pct,
        "mem_util_pct": figures.mem_activity_pct,
        "mem_total_raw": figures.mem_total_bytes,
        "mem_used_raw": figures.mem_used_bytes,
        "mem_reserved_raw": figures.mem_reserved_bytes,
        "temp_c": figures.temp_c,
        "power_mw": scaled(figures.power_w, 1000),
        "sm_clock_mhz": figures.sm_clock_mhz,
        "mem_clock_mhz": figures.mem_clock_mhz,
        "throttle_reasons": figures.throttle_reasons,
        "pcie_tx_kbps": figures.pcie_tx_kib_per_s,
        "pcie_rx_kbps": figures.pcie_rx_kib_per_s,
        "enc_util_pct": figures.encoder_pct,
        "dec_util_pct": figures.decoder_pct,
        "nvlink_tx_kbps": figures.link_tx_kib_per_s,
        "nvlink_rx_kbps": figures.link_rx_kib_per_s,
        "ecc_corrected_total": figures.ecc_corrected,
        "ecc_uncorrected_total": figures.ecc_uncorrected,
        "fan_speed_pct": figures.fan_pct,
        "compute_mode": figures.compute_mode,
    }
    return {name: whole(value) for name, value in values.items()}


def by_pid(gpus: list[GpuNow]) -> dict[int, dict[int, ProcessNow]]:
    """Each process's part on each GPU, by index."""
    found: dict[int, dict[int, ProcessNow]] = {}
    for gpu in gpus:
        for process in gpu.processes or ():
            found.setdefault(process.pid, {})[gpu.identity.card_index] = process
    return dict(sorted(found.items()))


def process_figures(parts: dict[int, ProcessNow]) -> dict[str, int | None]:
    sizes = [part.mem_used_bytes for part in parts.values()]
    return {
        "mem_used_raw": None if None in sizes else whole(sum(filter(None, sizes))),
        "sm_util_pct_max": _most(part.sm_pct for part in parts.values()),
        "mem_util_pct_max": _most(part.mem_activity_pct for part in parts.values()),
        "gpu_device_primary": min(parts) if len(parts) == 1 else SEVERAL_DEVICES,
        "device_count": len(parts),
    }


def gpu_rows(gpus: list[GpuNow], taken_ns: int) -> list[TopRow]:
    holders = Holders()
    return [
        _completed(
            GPU_FIELDS,
            holders.on(gpu),
            device=gpu.identity.card_index,
            **device_figures(gpu),
            timestamp_ns=taken_ns,
            uuid=gpu.identity.uuid,
            name=gpu.identity.name,
            fault=gpu.fault,
        )
        for gpu in gpus
    ]


def process_rows(gpus: list[GpuNow], taken_ns: int) -> list[TopRow]:
    return [
        _completed(
            PROCESS_FIELDS,
            list(filter(None, [holder_of(pid)])),
            pid=pid,
            comm=getattr(proc.stat_of(pid), "name", None),
            devices=",".join(map(str, parts)),
            mps="client" if any(part.is_mps_client for part in parts.values()) else None,
            **process_figures(parts),
            timestamp_ns=taken_ns,
        )
        for pid, parts in by_pid(gpus).items()
    ]


def _completed(fields: tuple[str, ...], holders: list[Holder], **row: Any) -> TopRow:
    row["job"] = ",".join(holder.job_id for holder in holders if holder.job_id) or None
    row["user"] = ",".join(dict.fromkeys(holder.user for holder in holders)) or None
    return {name: row[name] if name in row else _size(row[f"{name}_raw"]) for name in fields}


def _most(values: Iterable[int | None]) -> int | None:
    return max((value for value in values if value is not None), default=None)


def _size(size_bytes: int | None) -> str | None:
    """In powers of 1000, with a decimal below 10."""
    if size_bytes is None:
        return None
    power = min((len(str(size_bytes)) - 1) // 3, 4)
    number = size_bytes / 1000**power
    return f"{number:.{int(power > 0 and number < 9.95)}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def pick_fields(wanted: str, known: tuple[str, ...], shown: tuple[str, ...]) -> list[str]:
    """`a,b` names them all. `+a,-b` changes those shown. ValueError names an unknown one."""
    words = [word.strip().lower() for word in wanted.split(",") if word.strip()]
    fields = [word for word in words if word[0] not in "+-"] or list(shown)
    for word in words:
        name = word.lstrip("+-")
        if name not in known:
            raise ValueError(f"there is no field {name}; give {', '.join(known)}")
        fields = [f for f in fields if f != name] if word[0] == "-" else [*fields, name]
    if not fields:
        raise ValueError("no field is left")
    return list(dict.fromkeys(fields))


def table(rows: list[TopRow], fields: list[str], width: int | None, *, ascii: bool) -> list[str]:
    """Where it is too wide the heads are stacked, and then columns go. No number is cut."""
    from rich.cells import cell_len

    cells = [
        ["-" if row[field] is None else str(row[field]) for field in fields]
        for row in printable_throughout(rows, ascii=ascii)
    ]
    is_left = [field in _TEXTS for field in fields]
    lines = table_lines([field.upper() for field in fields], cells, is_left)
    if width is None or max(map(cell_len, lines)) <= width:
        return lines
    heads = [field.upper().replace("_", "\n") for field in fields]
    # Counted first: Rich is too slow to lay the table out again for each column that goes.
    widths = [
        max(map(cell_len, (*head.splitlines(), *column)))
        for head, *column in zip(heads, *cells, strict=True)
    ]
    ends = itertools.accumulate(widths, lambda end, next_width: end + GAP + next_width)
    count = max(sum(end <= width for end in ends), 1)
    lines = table_lines(heads[:count], [row[:count] for row in cells], is_left[:count])
    if count < len(fields):
        lines.append(f"No room for {', '.join(fields[count:])}")
    return lines
