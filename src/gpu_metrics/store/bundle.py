"""parts.json.gz: the nodes' parts and the scheduler's facts, from which a summary is made."""

import gzip
import zlib
from pathlib import Path
from typing import Any, BinaryIO

from gpu_metrics.base.files import Damaged, to_json
from gpu_metrics.model import formats
from gpu_metrics.model.conform import conformed, conformed_part
from gpu_metrics.model.part import NodePart, Timeline
from gpu_metrics.model.summary import JobFacts

# Higher ones take several times as long, to save a tenth.
_COMPRESSION_LEVEL = 4


def write_bundle(file: BinaryIO, parts: list[NodePart], facts: JobFacts) -> None:
    """A part at a time: for a wide job the whole text would be hundreds of megabytes."""
    with gzip.GzipFile("", "wb", _COMPRESSION_LEVEL, file) as text:
        version = formats.PARTS_BUNDLE.version
        text.write(b'{"schema":%d,"facts":%s,"parts":[' % (version, to_json(facts._asdict())))
        for number, part in enumerate(parts):
            if number:
                text.write(b",")
            text.write(to_json(part))
        text.write(b"]}")


def read_bundle(file: Path) -> tuple[list[NodePart], JobFacts]:
    def as_read(record: dict[str, Any]) -> Any:
        # At once, while only this GPU's numbers take their full room.
        return conformed(record, Timeline, file) if "step_s" in record else record

    try:
        text = gzip.decompress(file.read_bytes())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Damaged(file, f"is damaged: {error}") from error
    bundle = formats.PARTS_BUNDLE.parse(text, file, object_hook=as_read)
    parts = [conformed_part(part, file) for part in bundle.get("parts") or [None]]
    facts: Any = conformed(bundle.get("facts"), JobFacts, file)
    return parts, JobFacts(*map(facts.get, JobFacts._fields))
