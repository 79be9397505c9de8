"""Files of snapshots, added up for `compare` by environment and node."""

import io
import json
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, TextIO

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.json_stream import JsonTokens, ValueTooLong
from gpu_metrics.base.limited_input import check_bytes, size_text
from gpu_metrics.model import formats
from gpu_metrics.model.summary import to_rfc3339
from gpu_metrics.report.tables import Record

# A snapshot of 8 GPUs has about 4 KiB, so this is over a week of one each second.
MAX_RECORDING_BYTES = 4 << 30
MAX_SNAPSHOT_CHARS = 1 << 20
MAX_GROUPS = 5000
MAX_GPUS = 100_000
MAX_NAME_CHARS = 256
_HEAD_BYTES = 16 << 10
# Files that were joined may each bring a byte order mark.
_SPACE = re.compile(r"[\s\ufeff]*")
_MEANS = {
    "util_mean_pct": "GPUUtilization",
    "power_mean_w": "PowerDrawWatts",
    "pcie_tx_mean_kib_per_s": "PCIeTxKBps",
    "pcie_rx_mean_kib_per_s": "PCIeRxKBps",
    "nvlink_tx_mean_mib_per_s": "NVLinkTxMBps",
    "nvlink_rx_mean_mib_per_s": "NVLinkRxMBps",
}
_PEAKS = {"mem_peak_mib": "MemoryUsedMiB", "temp_max_c": "TemperatureCelsius"}


class _Figure:
    """Running totals, so that memory does not grow with a recording's length."""

    def __init__(self) -> None:
        self._count, self._sum, self._peak = 0, 0.0, 0.0

    def add(self, value: Any) -> None:
        if not 0 <= value < 1e18:
            raise ValueError
        self._count += 1
        self._sum += value
        if value > self._peak:
            self._peak = float(value)

    def mean(self) -> float | None:
        return round(self._sum / self._count, 2) if self._count else None

    def peak(self) -> float | None:
        return round(self._peak, 2) if self._count else None


class SnapshotGroup:
    """The snapshots of one node in one environment."""

    def __init__(self, environment: str, node: str | None) -> None:
        self._environment, self._node = environment, node
        self._count, self._first_s, self._last_s = 0, float("inf"), float("-inf")
        self._names: dict[str, str | None] = {}
        self._figures = {key: _Figure() for key in (_MEANS | _PEAKS).values()}

    def add(self, snapshot: Any) -> None:
        # Python before 3.11 reads only 3 or 6 decimals.
        moment = re.sub(r"\.\d+", "", snapshot["collected_at"]).replace("Z", "+00:00")
        at_s = datetime.fromisoformat(moment).timestamp()
        self._count += 1
        self._first_s, self._last_s = min(self._first_s, at_s), max(self._last_s, at_s)
        for gpu in snapshot["devices"] or ():
            self._names[_name(gpu["UUID"] or gpu["Index"])] = gpu["Name"] and _name(gpu["Name"])
            for key, figure in self._figures.items():
                if gpu.get(key) is not None:
                    figure.add(gpu[key])

    @property
    def gpu_count(self) -> int:
        return len(self._names)

    def record(self) -> Record:
        return {
            "environment": self._environment,
            "node": self._node,
            "samples": self._count,
            "start": to_rfc3339(self._first_s),
            "held_s": self._last_s - self._first_s,
            "models": sorted(set(filter(None, self._names.values()))),
            "gpus": len(self._names),
            **{field: self._figures[key].mean() for field, key in _MEANS.items()},
            **{field: self._figures[key].peak() for field, key in _PEAKS.items()},
        }


SnapshotGroups = dict[tuple[str, str | None], SnapshotGroup]


def add_file(
    file: Path, groups: SnapshotGroups, tell: Callable[[str], None]
) -> list[SnapshotGroup] | None:
    """Returns the groups that are new, or None if it does not start with a snapshot."""
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
        encoding = json.detect_encoding(head)
        start = head.decode(encoding, "replace")
        if not start.strip():
            raise Failure(f"{file} is empty")
        if not re.search(r'"(environment|collected_at)"\s*:', start[:4096]):
            return None
        check_bytes(file, file.stat().st_size, MAX_RECORDING_BYTES, "a recording")
        stream.seek(0)
        before = len(groups)
        _add_all(
            _documents(io.TextIOWrapper(stream, encoding, "replace"), file, tell), file, groups
        )
    return list(groups.values())[before:]


def _add_all(snapshots: Iterator[tuple[int, Any]], file: Path, groups: SnapshotGroups) -> None:
    gpu_count = sum(group.gpu_count for group in groups.values())
    for line, snapshot in snapshots:
        try:
            formats.SNAPSHOT.refuse_newer(snapshot.get("schema", 1), file)
            where = snapshot["environment"]
            key = _name(where["orchestrator"]), where.get("node") and _name(where["node"])
            if key not in groups:
                groups[key] = SnapshotGroup(*key)
            known_count = groups[key].gpu_count
            groups[key].add(snapshot)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            raise Failure(f"{file}, line {line}: this is not a snapshot") from None
        gpu_count += groups[key].gpu_count - known_count
        if len(groups) > MAX_GROUPS or gpu_count > MAX_GPUS:
            excess = f"{MAX_GROUPS:,} nodes or {MAX_GPUS:,} GPUs"
            raise Failure(f"{file}, line {line}: too much to compare: over {excess}")


def _documents(text: TextIO, file: Path, tell: Callable[[str], None]) -> Iterator[tuple[int, Any]]:
    """Each with its line. They may be indented, one a line, or the members of an array."""
    tokens, is_first = JsonTokens(text, MAX_SNAPSHOT_CHARS, _SPACE), True
    while opening := tokens.next_char():
        try:
            for _ in tokens.members("[", "]") if opening == "[" else [None]:
                yield tokens.line(), tokens.value()
        except RecursionError:
            raise Failure(f"{file} is nested too deeply for a snapshot") from None
        except ValueTooLong:
            excess = f"too large for a snapshot: over {size_text(MAX_SNAPSHOT_CHARS)}"
            raise Failure(f"{file}, line {tokens.line()}: this is {excess}") from None
        except json.JSONDecodeError as error:
            # A recorder that was killed leaves its last document unfinished.
            if is_first or opening != "{" or "}" in error.doc[error.pos :] or text.read(1):
                raise Failure(f"{file}, line {tokens.line_of(error)}: this is not JSON") from None
            tell(f"{file}: the last snapshot is cut short, and is left out")
            return
        except ValueError:
            raise Failure(f"{file}, line {tokens.line()}: this is not JSON") from None
        is_first = False


def _name(value: object) -> str:
    if len(text := str(value)) > MAX_NAME_CHARS:
        raise ValueError
    return text
