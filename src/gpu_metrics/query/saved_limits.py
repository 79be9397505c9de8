"""How much a summary in a user's file may hold, and the parts beside it.

Decoded JSON can take 30 times the memory of its text, so its items are counted first. The store's
own files have no such limits, since a refusal there would lose a run.
"""

import gzip
import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.limited_input import check_bytes, read_limited
from gpu_metrics.base.nfs import despite_stale_handle
from gpu_metrics.model import formats
from gpu_metrics.model.older_summary import completed

NO_SUMMARY = "is not a job's summary"
# That of a job of 32,768 GPUs has 113 MiB, and about 4 million each of commas and of items.
MAX_SUMMARY_BYTES = 256 << 20
MAX_SUMMARY_COMMAS = MAX_SUMMARY_ITEMS = 12_000_000
MAX_SUMMARY_GPUS = 100_000
# Its parts have 290 MiB unpacked, and 40 million commas.
MAX_BUNDLE_BYTES = 1 << 30
MAX_BUNDLE_COMMAS = 100_000_000
MAX_BUNDLE_ITEMS = 20_000_000
_BUNDLE_BASE_BYTES = 16 << 20
_BUNDLE_BYTES_PER_GPU = 256 << 10
# The pipe may come from `show` on another host.
_PIPE_WAIT_S = 120
_CHUNK_BYTES = 1 << 20
_GZIP_START = b"\x1f\x8b"


def read_saved_summary(file: Path) -> Any:
    """It is not yet checked against its type."""
    record = _decoded(file)
    gpus = record.get("gpus") if isinstance(record, dict) else None
    # Before the upgrade, which gives each GPU all of its fields.
    if isinstance(gpus, list) and len(gpus) > MAX_SUMMARY_GPUS:
        raise Failure(f"{file} is too large for a summary: over {MAX_SUMMARY_GPUS:,} GPUs")
    return completed(formats.SUMMARY.accept(record, file, NO_SUMMARY))


def check_bundle(file: Path, gpu_count: int) -> None:
    """Unpacks it, and keeps nothing."""
    max_bytes = min(MAX_BUNDLE_BYTES, _BUNDLE_BASE_BYTES + gpu_count * _BUNDLE_BYTES_PER_GPU)
    what = "this job's parts"
    check_bytes(file, file.stat().st_size, max_bytes, what)
    # What is damaged is left for its reader to name.
    with suppress(gzip.BadGzipFile, EOFError, zlib.error), gzip.open(file) as unpacked:
        chunks = iter(lambda: unpacked.read(_CHUNK_BYTES), b"")
        _check_json(file, chunks, what, max_bytes, MAX_BUNDLE_COMMAS, MAX_BUNDLE_ITEMS)


def _decoded(file: Path) -> Any:
    what = "a summary"
    content = despite_stale_handle(
        file, lambda path: read_limited(path, MAX_SUMMARY_BYTES, what, _PIPE_WAIT_S)
    )
    if content.startswith(_GZIP_START):
        raise Failure(f"{file} is compressed: unpack it with gunzip first")
    _check_json(file, [content], what, MAX_SUMMARY_BYTES, MAX_SUMMARY_COMMAS, MAX_SUMMARY_ITEMS)
    try:
        return json.loads(content)
    except MemoryError:
        raise Failure(f"{file} needs more memory than this process may have") from None
    except RecursionError:
        raise Failure(f"{file} {NO_SUMMARY}: it is nested too deeply") from None
    except ValueError as error:
        raise Failure(f"{file} {NO_SUMMARY}: {error}") from None


def _check_json(
    file: Path, chunks: Iterable[bytes], what: str, max_bytes: int, max_commas: int, max_items: int
) -> None:
    """An item is a string, a list or an object. Commas stand for the numbers, which cost less."""
    size_bytes = commas = brackets = quotes = 0
    for chunk in chunks:
        size_bytes += len(chunk)
        commas += chunk.count(b",")
        brackets += chunk.count(b"[") + chunk.count(b"{")
        quotes += chunk.count(b'"')
        check_bytes(file, size_bytes, max_bytes, what)
        if commas > max_commas:
            raise Failure(f"{file} is too large for {what}: over {max_commas:,} values")
        if brackets + quotes // 2 > max_items:
            excess = f"{max_items:,} strings, lists and objects"
            raise Failure(f"{file} is too large for {what}: over {excess}")
