"""parts.json.gz: the nodes' parts and the scheduler's facts, from which a summary is made."""

import gzip
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from gpu_metrics.base.files import Damaged, to_json
from gpu_metrics.base.json_stream import object_of, object_pieces, read_object
from gpu_metrics.model import formats
from gpu_metrics.model.conform import conformed, conformed_part
from gpu_metrics.model.part import GpuPart, NodePart
from gpu_metrics.model.series import PackedSeries
from gpu_metrics.model.summary import JobFacts

# Level 4 is slower, and saves only a tenth.
_COMPRESSION_LEVEL = 1


def write_bundle(file: BinaryIO, parts: list[NodePart], facts: JobFacts) -> None:
    """A part at a time: for a wide job the whole text would be hundreds of megabytes."""
    bundle = {"schema": formats.PARTS_BUNDLE.version, "facts": facts._asdict(), "parts": parts}
    with gzip.GzipFile("", "wb", _COMPRESSION_LEVEL, file) as text:
        text.writelines(object_pieces(bundle, "parts", _part_json))


def read_bundle(file: Path) -> tuple[list[NodePart], JobFacts]:
    def as_part(record: object, bundle_so_far: dict[str, Any]) -> NodePart:
        formats.PARTS_BUNDLE.accept(bundle_so_far, file)
        return conformed_part(record, file)

    try:
        with file.open("rb") as stream, gzip.open(stream, "rt", encoding="utf-8") as text:
            bundle = formats.PARTS_BUNDLE.accept(read_object(text, "parts", as_part), file)
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, RecursionError) as error:
        raise Damaged(file, f"is damaged: {error}") from error
    if not bundle.get("parts"):
        raise Damaged(file, "is damaged: it holds no parts")
    facts: Any = conformed(bundle.get("facts"), JobFacts, file)
    return bundle["parts"], JobFacts(*map(facts.get, JobFacts._fields))


def _part_json(part: NodePart) -> bytes:
    return object_of((name, _FIELD_JSON.get(name, to_json)(value)) for name, value in part.items())


def _gpus_json(gpus: list[GpuPart]) -> bytes:
    return b"[%s]" % b",".join(map(_with_timeline_json, gpus))


def _with_timeline_json(record: Mapping[str, Any] | None) -> bytes:
    if record is None:
        return to_json(None)
    return object_of(
        (name, _timeline_json(value) if name == "timeline" else to_json(value))
        for name, value in record.items()
    )


def _timeline_json(timeline: Mapping[str, Any] | None) -> bytes:
    if timeline is None:
        return to_json(None)
    return object_of(
        (name, value.to_json() if isinstance(value, PackedSeries) else to_json(value))
        for name, value in timeline.items()
    )


_FIELD_JSON: dict[str, Callable[[Any], bytes]] = {"gpus": _gpus_json, "host": _with_timeline_json}
