"""The terminal that `top` and `show --watch` redraw."""

import os
import sys


def has_screen() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM", "").lower() not in ("dumb", "unknown")


def window_size() -> tuple[int, int]:
    """Not COLUMNS and LINES, which a resize does not change. A serial line's window is 0 by 0."""
    width, height = os.get_terminal_size(sys.stdout.fileno())
    return width or 80, height or 25
