"""Files of snapshots, added up for `compare` by environment and node."""

import json
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from statistics import fmean
from typing import Any

from gpu_metrics.base.errors import Failure
from gpu_metrics.model import formats
from gpu_metrics.model.summary import to_rfc3339
from gpu_metrics.report.tables import Record

_HEAD_BYTES = 16 << 10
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


class SnapshotGroup:
    """The snapshots of one node in one environment."""

    def __init__(self, environment: str, node: str | None) -> None:
        self._environment, self._node = environment, node
        self._times: list[float] = []
        self._names: dict[str, str | None] = {}
        self._values: dict[str, list[float]] = {key: [] for key in (_MEANS | _PEAKS).values()}

    def add(self, snapshot: Any) -> None:
        # Python before 3.11 reads only 3 or 6 decimals.
        moment = re.sub(r"\.\d+", "", snapshot["collected_at"]).replace("Z", "+00:00")
        self._times.append(datetime.fromisoformat(moment).timestamp())
        for gpu in snapshot["devices"] or ():
            self._names[str(gpu["UUID"] or gpu["Index"])] = gpu["Name"] and str(gpu["Name"])
            for key, values in self._values.items():
                if gpu.get(key) is not None:
                    values.append(_figure(gpu[key]))

    def record(self) -> Record:
        def over(add_up: Callable[[list[float]], float], key: str) -> float | None:
            return round(add_up(self._values[key]), 2) if self._values[key] else None

        return {
            "environment": self._environment,
            "node": self._node,
            "samples": len(self._times),
            "start": to_rfc3339(min(self._times)),
            "held_s": max(self._times) - min(self._times),
            "models": sorted(set(filter(None, self._names.values()))),
            "gpus": len(self._names),
            **{field: over(fmean, key) for field, key in _MEANS.items()},
            **{field: over(max, key) for field, key in _PEAKS.items()},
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
        text = (head + stream.read()).decode(encoding, "replace")
    before = len(groups)
    for position, snapshot in _documents(text, file, tell):
        try:
            formats.SNAPSHOT.refuse_newer(snapshot.get("schema", 1), file)
            where = snapshot["environment"]
            key = str(where["orchestrator"]), where.get("node") and str(where["node"])
            groups.setdefault(key, SnapshotGroup(*key)).add(snapshot)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            line = text.count("\n", 0, position) + 1
            raise Failure(f"{file}, line {line}: this is not a snapshot") from None
    return list(groups.values())[before:]


def _documents(text: str, file: Path, tell: Callable[[str], None]) -> Iterator[tuple[int, Any]]:
    """One after another, whether indented or one a line, or the members of an array."""
    decoder, end = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        try:
            document, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise Failure(f"{file} is nested too deeply for a snapshot") from None
        except json.JSONDecodeError as error:
            # A recorder that was killed leaves its last document unfinished.
            if not end or text[start] != "{" or "}" in text[error.pos :]:
                raise Failure(f"{file}, line {error.lineno}: this is not JSON") from None
            tell(f"{file}: the last snapshot is cut short, and is left out")
            return
        for snapshot in document if isinstance(document, list) else [document]:
            yield start, snapshot


def _figure(value: Any) -> float:
    if not 0 <= value < 1e18:
        raise ValueError
    return float(value)
