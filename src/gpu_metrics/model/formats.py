"""The version of each format that we store or print, and the upgrading of old files.

A format grows, under the same version, by fields that may be null or empty. Its version rises
only with a change that an older release would misread, because that release then refuses the file.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, get_origin

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import Damaged
from gpu_metrics.base.nfs import despite_stale_handle
from gpu_metrics.model.allocation import Allocation, JobRun, ProcessOwner, StoreSpec
from gpu_metrics.model.part import GpuFigures, GpuPart, NodePart


class NewerFormat(Failure):
    """A sound file from a newer release. It waits for an upgrade, and is never set aside."""


class Format(NamedTuple):
    """A record names its format's version in its `schema` field."""

    version: int
    upgrade: Callable[[Any], None] | None = None  # changes an older record in place

    def read(self, file: Path) -> Any:
        return self.parse(despite_stale_handle(file, Path.read_bytes), file)

    def parse(self, content: bytes, origin: Path, fault: str = "is damaged", **options: Any) -> Any:
        try:
            record = json.loads(content, **options)
        except (ValueError, RecursionError) as error:
            raise Damaged(origin, f"{fault}: {error}") from error
        return self.accept(record, origin, fault)

    def accept(self, record: Any, origin: Path, fault: str = "is damaged") -> Any:
        """A decoded record, as this release would have written it."""
        if not isinstance(record, dict) or type(record.get("schema")) is not int:
            raise Damaged(origin, f"{fault}: it has no schema number")
        self.refuse_newer(record["schema"], origin)
        if self.upgrade:
            self.upgrade(record)
        return record

    def refuse_newer(self, version: int, origin: Path) -> None:
        if version > self.version:
            raise NewerFormat(f"{origin} has format {version}: upgrade gpu-metrics to read it")


def _upgrade_allocation(allocation: Any) -> None:
    _fill(allocation, Allocation)
    _fill(allocation["job"], JobRun)
    _fill(allocation["owner"], ProcessOwner)
    _fill(allocation["store"], StoreSpec)


def _upgrade_part(part: Any) -> None:
    _fill(part, NodePart)
    _fill(part["job"], JobRun)
    for gpu in _records_in(part["gpus"]):
        _fill(gpu, GpuPart)
        _upgrade_figures(gpu["figures"])


def _upgrade_entry(entry: Any) -> None:
    if isinstance(entry.get("part"), dict):
        _upgrade_part(entry["part"])


def _upgrade_summary(summary: Any) -> None:
    job = summary.get("job")
    for gpu in _records_in(summary.get("gpus")):
        _upgrade_figures(gpu)
        gpu.setdefault("held_s", job.get("held_s") if isinstance(job, dict) else None)


def _upgrade_figures(figures: Any) -> None:
    lacking = _fill(figures, GpuFigures)
    if lacking and isinstance(figures["unavailable"], dict):
        nulls = [name for name in lacking if figures[name] is None]
        reasons = dict.fromkeys(nulls, "not read by the release that measured it")
        figures["unavailable"] = reasons | figures["unavailable"]


def _fill(record: Any, kind: type) -> list[str]:
    """Adds the fields that it lacks, and names them. What is damaged is left for `conform`."""
    fields: dict[str, Any] = kind.__annotations__
    if not isinstance(record, dict) or record.keys() >= fields.keys():
        return []
    lacking = [name for name in fields if name not in record]
    for name in lacking:
        container: object = get_origin(fields[name])
        record[name] = [] if container is list else None
    return lacking


def _records_in(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


# On a node
ALLOCATION = Format(1, _upgrade_allocation)
OWNER_IDENTITY = Format(1)
NODE_PROBLEM = Format(1)
MISSED_RUN = Format(1)  # hooks/epilog writes it
STORE_MEMORY = Format(1)
DEVICE_LIST = Format(1)
GPU_NUMBERING = Format(1)
COLLECTOR_CURSOR = Format(1)

# In the store
PART = Format(1, _upgrade_part)
SUMMARY = Format(1, _upgrade_summary)
PARTS_BUNDLE = Format(1)  # each part in it names its own version
CLAIM = Format(1)
LEDGER = Format(1)
DECLINED_RUN = Format(1)
NOTICE = Format(1)
POLICY_CASE = Format(1)
POLICY_PASS = Format(1)
POLICY_TURN = Format(1)
STORE_MARKER = Format(1)
SEAT = Format(1)
RECENT_JOBS = Format(1)
LISTING = Format(1)  # a change of its fields is noticed without a new version
DIGEST_PERIOD = Format(1)
DIGEST_MAIL = Format(1)
INDEX = Format(1)  # each Parquet file's metadata names the version too
PACK = Format(1)  # its ZIP comment names the version too
PACKING_HOLD = Format(1)

# In Flux
FLUX_ENTRY = Format(1, _upgrade_entry)
FLUX_MEMO = Format(1)  # flux_plugin/jobtap.c writes it too

# Printed
ARRAY_SUMMARY = Format(1)
FLEET_TABLE = Format(1)
JOB_ROW = Format(1)
POLICY_LOG = Format(1)
NODE_ROW = Format(1)
POLICY_REPLAY = Format(1)
SNAPSHOT = Format(1)
DOCTOR_REPORT = Format(1)
DRIVER_RECORDING = Format(1)
SET_ASIDE_RECORD = Format(1)
