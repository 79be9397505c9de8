"""sacct's rows as text again, for `sacct_wrapper` and a backfill's command."""

import os

from gpu_metrics.collectors.times import SACCT_TIMES, with_offset

DELIMITER = "|#"


def as_lines(
    heads: list[str],
    rows: list[list[str]],
    delimiter: str,
    *,
    with_header: bool = True,
    ending: str = "",
) -> bytes:
    """One line each: a line break in a field is spelled out. Times get their offset."""
    lines = [heads] if with_header else []
    lines += [
        [
            with_offset(cell) if head in SACCT_TIMES else cell.replace("\n", "\\n")
            for head, cell in zip(heads, row, strict=True)
        ]
        for row in rows
    ]
    return os.fsencode("".join(f"{delimiter.join(line)}{ending}\n" for line in lines))
