"""Text in terminal columns, where some characters take two.

Rich is imported only where it is used: most commands that come here print no table.
"""

import locale
import os
import sys
import textwrap
from collections.abc import Sequence

WIDTH = 80
GAP = 2  # between the columns of a table that is not ruled
_INDENT = "  "
# Rich cuts a table to its console's width, and no table is to be cut.
_ENDLESS_WIDTH = 1 << 24
# In Rich's notation: a space between columns, and dashes under each head.
_RULED_BOX = "    \n    \n -  \n" + "    \n" * 5


def terminal_is_ascii() -> bool:
    # In a C locale Python turns on its UTF-8 mode and changes the locale, but not the terminal.
    was_coerced = bool(sys.flags.utf8_mode) and "PYTHONUTF8" not in os.environ
    was_coerced &= os.environ.get("LC_CTYPE") == "C.UTF-8" and not os.environ.get("LC_ALL")
    return was_coerced or locale.nl_langinfo(locale.CODESET) != "UTF-8"


def wrap(text: str, lead: str = "") -> str:
    """After `lead` on the first line, and under its end on the others."""
    from rich.console import Console
    from rich.text import Text

    lines = Text(text).wrap(Console(width=WIDTH), WIDTH - len(lead), overflow="fold")
    return (lead + f"\n{' ' * len(lead)}".join(line.plain.rstrip() for line in lines)).rstrip()


def fit(text: str, width: int) -> str:
    """Padded or cut to that width."""
    from rich.cells import cell_len, set_cell_size

    return (
        set_cell_size(text, width)
        if cell_len(text) <= width
        else f"{set_cell_size(text, width - 1)}~"
    )


def table_lines(
    heads: Sequence[str],
    rows: Sequence[Sequence[str]],
    is_left: Sequence[bool],
    *,
    least_widths: Sequence[int] | None = None,
    is_ruled: bool = False,
) -> list[str]:
    """Plain text, whatever the terminal. A head may have several lines."""
    from rich.box import Box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(
        box=Box(_RULED_BOX, ascii=True) if is_ruled else None,
        padding=0 if is_ruled else (0, GAP // 2),
        pad_edge=False,
        show_edge=False,
    )
    # As Text, a cell is never read as markup or as an emoji's code.
    for head, left, width in zip(heads, is_left, least_widths or [0] * len(heads), strict=True):
        table.add_column(Text(head), justify="left" if left else "right", min_width=width)
    for row in rows:
        table.add_row(*map(Text, row))
    lines = Console(width=_ENDLESS_WIDTH).render_lines(table, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def aligned(rows: list[list[str]], is_left: list[bool]) -> str:
    """For rows without bound, such as a year's jobs: Rich's tables take 25 times as long."""
    from rich.cells import cell_len

    def padded(cell: str, width: int, left: bool) -> str:
        room = " " * (width - cell_len(cell))
        return cell + room if left else room + cell

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = ((" " * GAP).join(map(padded, row, widths, is_left)) for row in rows)
    return "".join(f"{line.rstrip()}\n" for line in lines)


def fitted(
    rows: list[list[str]], heads: list[str], texts: int, names: list[str] | None = None
) -> list[str]:
    """The indented lines of a report's table, within WIDTH. Its first `texts` columns are text.

    `names` take the place of the first column. Where room is short the heads are folded, and
    then a text that is too long gets a line of its own, above the rest of its row.
    """
    from rich.cells import cell_len

    if names:
        rows = [[name, *row[1:]] for name, row in zip(names, rows, strict=True)]
    room = WIDTH - len(_INDENT) - GAP * (len(heads) - 1)
    cell_widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    widths = [max(len(head), width) for head, width in zip(heads, cell_widths, strict=True)]
    if sum(widths) > room:
        widths = [max(_folded_width(h), w) for h, w in zip(heads, cell_widths, strict=True)]
    for _ in range(sum(widths) - room):
        widest = max(range(texts), key=widths.__getitem__)
        widths[widest] = max(widths[widest] - 1, 1)

    def line(cells: Sequence[str]) -> str:
        padded = (
            fit(cell, width) if column < texts else " " * (width - cell_len(cell)) + cell
            for column, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        return (_INDENT + (" " * GAP).join(padded)).rstrip()

    folded = [
        textwrap.wrap(h, w, break_on_hyphens=False) for h, w in zip(heads, widths, strict=True)
    ]
    height = max(map(len, folded))
    lines = list(map(line, zip(*([""] * (height - len(f)) + f for f in folded), strict=True)))
    for row in rows:
        long = [column for column in range(texts) if cell_len(row[column]) > widths[column]]
        for column in long:
            indent = len(row[column]) - len(row[column].lstrip())
            start = sum(widths[:column]) + GAP * column + indent
            lines.append(wrap(row[column].lstrip(), _INDENT + " " * start))
        lines.append(line(["" if column in long else cell for column, cell in enumerate(row)]))
    return lines


def _folded_width(head: str) -> int:
    """The least, on two lines."""
    words = head.split()
    return min(
        max(len(" ".join(words[:cut])), len(" ".join(words[cut:]))) for cut in range(len(words))
    )
