"""The records that were set aside, once more."""

import os
from collections.abc import Iterator
from pathlib import Path

import click

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.limited_input import check_bytes
from gpu_metrics.collectors.api import Context, Fatal, Payload, collector
from gpu_metrics.collectors.set_aside import MAX_FILE_BYTES, parse_line

_MAX_LINE_BYTES = 256 << 20


@collector(
    interval_s=None,
    options=[click.Argument(["file"], type=click.Path(exists=True, path_type=Path))],
)
def resend(context: Context, file: Path) -> Iterator[Payload]:
    """Send the records that a collector set aside in FILE, and leave FILE as it is."""
    try:
        if not file.is_file():
            raise Failure(f"{file} is not a plain file")
        with file.open("rb") as opened:
            # What is refused again may be added to this very file.
            end, number = os.fstat(opened.fileno()).st_size, 0
            check_bytes(file, end, MAX_FILE_BYTES, "records that were set aside")
            while opened.tell() < end and (line := opened.readline(_MAX_LINE_BYTES + 1)):
                number += 1
                where = Path(f"{file}, line {number}")
                if context.ticker.is_stopped:
                    raise Failure(f"stopped before {where}")
                check_bytes(where, len(line), _MAX_LINE_BYTES, "a record")
                try:
                    yield parse_line(line, where)
                except Failure as failure:
                    # A writer that was killed leaves half a line, which starts like any other.
                    if number == 1 and not line.startswith(b'{"schema":'):
                        raise
                    context.report(str(failure))
    except Failure as failure:
        raise Fatal(str(failure)) from None
