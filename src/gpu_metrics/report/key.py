"""The key under a table, which says what its headings mean."""

import textwrap
from collections.abc import Mapping

from gpu_metrics.report.columns import GAP, WIDTH


def key_lines(meanings: Mapping[str, str], width: int = WIDTH) -> list[str]:
    indent = max(map(len, meanings), default=0) + GAP
    return [
        line
        for heading, meaning in meanings.items()
        for line in textwrap.wrap(
            meaning, width, initial_indent=heading.ljust(indent), subsequent_indent=" " * indent
        )
    ]
