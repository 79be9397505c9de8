"""Records that a receiver has refused, kept in a file until they are sent again."""

import dataclasses
import hashlib
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import Damaged, make_folder
from gpu_metrics.collectors.api import SPREAD, Payload
from gpu_metrics.collectors.resume import state_folder
from gpu_metrics.collectors.sinks.lines import append_whole
from gpu_metrics.model.formats import SET_ASIDE_RECORD

MAX_FILE_BYTES = 1 << 30
IGNORE_VARIABLE = "GPU_METRICS_IGNORE_REFUSALS"
_MOST_NAMED = 5
# What a record is of, and the field that says which one.
_NAMING_FIELDS = (
    *("job summary.job.display_id", "job summary.job.id", "job sacct.JobID", "job sacct.JobIDRaw"),
    *("job JobID", "job JOBID", "node NODE_NAME", "partition Partition", "QOS sacctmgr_qos.Name"),
    *("user sacctmgr_user.User", "GPU gpu_uuid", "account account", "host hostname"),
    "cluster derived_cluster",
)


@dataclasses.dataclass(kw_only=True)
class SavedRecord(Payload):
    content: dict[str, Any] = dataclasses.field(metadata=SPREAD)
    labels: list[str]
    at_s: float

    def as_dict(self) -> dict[str, Any]:
        return self.content

    def label_names(self) -> list[str]:
        return self.labels

    def first_tried_s(self) -> float:
        return self.at_s


class SavedMetrics(SavedRecord):
    is_metric = True


def default_file(collector: str, destination: str) -> Path:
    digest = hashlib.sha256(os.fsencode(destination)).hexdigest()[:12]
    return state_folder() / f"{collector}.{digest}.refused.jsonl"


def set_aside(
    file: Path, tell: Callable[[str], None], records: Sequence[Payload], reason: str
) -> None:
    make_folder(file.parent, 0o700)
    lines = b"".join(_line(record, reason) for record in records)
    with open(file, "a+b", 0, opener=lambda path, flags: os.open(path, flags, 0o600)) as opened:
        if os.fstat(opened.fileno()).st_size + len(lines) > MAX_FILE_BYTES:
            raise Failure(f"{file} is full: move it away, and give it to `collect resend`")
        append_whole(opened.fileno(), lines)
    names = ", ".join(map(_name, records[:_MOST_NAMED]))
    more = f" and {len(records) - _MOST_NAMED} more" if records[_MOST_NAMED:] else ""
    tell(f"set aside {names}{more} in {file}: {reason}")


def parse_line(line: bytes, origin: Path) -> SavedRecord:
    entry = SET_ASIDE_RECORD.parse(line, origin, parse_constant=_no_number)
    kinds = {"record": dict, "labels": list, "time": int, "is_metric": bool}
    if not all(isinstance(entry.get(key), kind) for key, kind in kinds.items()):
        raise Damaged(origin, "is not a record that was set aside")
    make = SavedMetrics if entry["is_metric"] else SavedRecord
    return make(content=entry["record"], labels=entry["labels"], at_s=entry["time"])


def _no_number(text: str) -> None:
    raise ValueError(f"{text} is not a number")


def _line(record: Payload, reason: str) -> bytes:
    entry = {
        "schema": SET_ASIDE_RECORD.version,
        "time": int(record.first_tried_s() or time.time()),
        "name": _name(record),
        "reason": reason,
        "is_metric": record.is_metric,
        "labels": record.label_names(),
        "record": record.as_dict(),
    }
    return json.dumps(entry, separators=(",", ":")).encode() + b"\n"


def _name(record: Payload) -> str:
    for kind, path in map(str.split, _NAMING_FIELDS):
        value: Any = record.as_dict()
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value:
            return f"{kind} {value!s:.100}"
    return "a record"
