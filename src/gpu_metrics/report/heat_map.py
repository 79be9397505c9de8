"""The heat map of utilization: a byte for each cell, and a PNG of a pixel a cell."""

import struct
import zlib

from gpu_metrics.model.job_stalls import spell_of
from gpu_metrics.model.summary import Stall
from gpu_metrics.report.grid import Strip

# Idle, half busy and busy. They stay apart for readers who confuse red and green.
RAMP = ((226, 120, 48), (240, 230, 200), (28, 104, 160))
STALLED_COLOUR = (120, 16, 60)
# A cell is its percentage, or unknown, or _STALLED plus what it lacks of 100%.
_UNKNOWN, _STALLED = 101, 102
_PALETTE_ENTRY = bytes(min(cell, _STALLED) for cell in range(256))


def heat_row(strip: Strip, stalls: list[Stall], start: float, cell_s: float) -> bytes:
    """A cell is stalled if its middle is. The page marks shorter stalls over the map."""
    cells = [_UNKNOWN if pct is None else min(max(round(pct), 0), 100) for pct in strip]
    row = bytearray(cells)
    for spell in map(spell_of, stalls if cell_s else ()):
        first, last = (min(max(round((at - start) / cell_s), 0), len(row)) for at in spell)
        row[first:last] = [_STALLED + max(100 - cell, 0) for cell in cells[first:last]]
    return bytes(row)


def png(rows: list[bytes]) -> bytes:
    """The palette has the percentages from 0 to 100, a transparent entry, and a stall."""
    palette = bytes(
        round(start + (end - start) * (pct - 50 * half) / 50)
        for pct in range(101)
        for half in [min(pct // 50, 1)]
        for start, end in zip(RAMP[half], RAMP[half + 1], strict=True)
    )
    pixels = b"".join(b"\0" + row.translate(_PALETTE_ENTRY) for row in rows)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", len(rows[0]), len(rows), 8, 3, 0, 0, 0),
        b"PLTE" + palette + bytes(3) + bytes(STALLED_COLOUR),
        b"tRNS" + b"\xff" * _UNKNOWN + b"\0",
        b"IDAT" + zlib.compress(pixels),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
