"""The binary gpu_metrics file, in the versions that the kernel's kgd_pp_interface.h confirms."""

import struct
from typing import Literal, NamedTuple

from gpu_metrics.devices.amd import sysfs
from gpu_metrics.devices.amd.inventory import MI200_MODELS, Device

Field = Literal[
    "energy",  # in 2^-16 J
    "stamp_10ns",
    "cycles",  # how often the firmware has added to its sums
    "busy_sum",
    "mem_busy_sum",
    "pcie_lanes",
    "pcie_tenth_gt_per_s",
    "pcie_traffic",
    # These have a value for each link.
    "xgmi_read_kib",
    "xgmi_written_kib",
    # These have a value for each compute die.
    "die_clock_mhz",
    "die_busy_pct",
    "die_busy_sum",
]
# What the driver did not fill in is absent.
Table = dict[Field, tuple[int, ...]]
# A field's offset, struct code and number of values.
_Places = dict[Field, tuple[int, str, int]]

_HEADER = struct.Struct("<HBB")
_MAX_DIES = _LINKS = 8


class _Layout(NamedTuple):
    size: int
    energy: int
    stamp: int
    link: int
    busy_sums: int
    pcie_traffic: int | None = None
    xgmi: int | None = None
    cycles: int | None = None
    die_clocks: int | None = None
    # Where the partitions' records start, their size, and where the sums are in one.
    partitions: tuple[int, int, int] | None = None


_LAYOUTS = {
    (1, 3): _Layout(120, 24, 96, 74, 80),
    (1, 4): _Layout(288, 24, 232, 48, 56, 72, 104, None, 240),
    (1, 5): _Layout(360, 88, 304, 112, 120, 136, 176, None, 312),
    (1, 6): _Layout(1664, 16, 256, 60, 68, 88, 128, 32, 264, (312, 168, 104)),
    (1, 7): _Layout(2208, 24, 288, 68, 76, 96, 136, 40, 296, (344, 232, 104)),
    (1, 8): _Layout(3872, 24, 288, 68, 76, 96, 136, 40, 296, (344, 440, 120)),
}
# Version 1.9 has no fixed layout: a tag before each field gives its id, type and length.
_TAGGED = (1, 9)
_TAG_CODES = "BbHhIiQq"
_TAG_IDS: dict[int, Field] = {
    7: "energy",
    9: "cycles",
    16: "pcie_lanes",
    17: "pcie_tenth_gt_per_s",
    20: "busy_sum",
    21: "mem_busy_sum",
    23: "pcie_traffic",
    29: "xgmi_read_kib",
    30: "xgmi_written_kib",
    32: "stamp_10ns",
    33: "die_clock_mhz",
    40: "die_busy_pct",
    43: "die_busy_sum",
}


class TableFile:
    """A device's table. For a partition, the dies are its own and the rest is the card's."""

    def __init__(self, device: Device) -> None:
        self._file = device.card / "gpu_metrics"
        self._is_mi200 = device.model in MI200_MODELS
        self._partition = device.partition or 0
        self._dies = device.node.compute_dies if device.node else 0
        self.problem: str | None = None
        self.rejected = 0

    def read(self) -> Table:
        self.problem = None
        try:
            content = sysfs.read_bytes(self._file)
            return _unpack(content, self._places(content))
        except FileNotFoundError:
            self.problem = sysfs.UNSUPPORTED
        except OSError:
            self.problem = sysfs.UNANSWERED
        except (struct.error, IndexError):
            self.problem = sysfs.GARBAGE
            self.rejected += 1
        return {}

    def _places(self, content: bytes) -> _Places:
        size, major, minor = _HEADER.unpack_from(content)
        if size != len(content):
            raise struct.error("cut short")
        if (major, minor) == _TAGGED:
            return self._own_dies(_tagged_places(content))
        layout = _LAYOUTS.get((major, minor))
        # Radeons and the MI100 have version 1.3 too, with energy in units that are not stated.
        if layout is None or layout.size != size or (minor == 3 and not self._is_mi200):
            self.problem = f"this GPU's gpu_metrics {major}.{minor} is not known to this release"
            return {}
        return self._fixed_places(layout)

    def _fixed_places(self, layout: _Layout) -> _Places:
        places: _Places = {
            "energy": (layout.energy, "Q", 1),
            "stamp_10ns": (layout.stamp, "Q", 1),
            "pcie_lanes": (layout.link, "H", 1),
            "pcie_tenth_gt_per_s": (layout.link + 2, "H", 1),
            "busy_sum": (layout.busy_sums, "I", 1),
            "mem_busy_sum": (layout.busy_sums + 4, "I", 1),
        }
        if layout.pcie_traffic:
            places["pcie_traffic"] = (layout.pcie_traffic, "Q", 1)
        if layout.xgmi:
            places["xgmi_read_kib"] = (layout.xgmi, "Q", _LINKS)
            places["xgmi_written_kib"] = (layout.xgmi + 8 * _LINKS, "Q", _LINKS)
        if layout.cycles:
            places["cycles"] = (layout.cycles, "I", 1)
        if layout.die_clocks:
            places |= self._own_dies({"die_clock_mhz": (layout.die_clocks, "H", _MAX_DIES)})
        if layout.partitions and 0 < self._dies <= _MAX_DIES:
            start, record_size, sums = layout.partitions
            record = start + self._partition * record_size
            places["die_busy_pct"] = (record, "I", self._dies)
            places["die_busy_sum"] = (record + sums, "Q", self._dies)
        return places

    def _own_dies(self, places: _Places) -> _Places:
        """Narrow the card's lists of dies. Partitions take equal runs of them, in order."""
        first = self._partition * self._dies
        narrowed: _Places = {}
        for field, (offset, code, count) in places.items():
            if not field.startswith("die_"):
                narrowed[field] = (offset, code, count)
            elif first + self._dies <= count:
                narrowed[field] = (offset + first * struct.calcsize(code), code, self._dies)
        return narrowed


def scalar(table: Table, field: Field) -> int | None:
    values = table.get(field, ())
    return values[0] if len(values) == 1 else None


def _tagged_places(content: bytes) -> _Places:
    places: _Places = {}
    (fields,) = struct.unpack_from("<I", content, _HEADER.size)
    offset = _HEADER.size + 4
    for _ in range(fields):
        (tag,) = struct.unpack_from("<Q", content, offset)
        code, count = _TAG_CODES[tag >> 20 & 0xF], tag & 0x3FF
        if field := _TAG_IDS.get(tag >> 10 & 0x3FF):
            places[field] = (offset + 8, code.upper(), count)
        offset += 8 + count * struct.calcsize(code)
    if offset != len(content):
        raise struct.error("the fields do not fill the table")
    return places


def _unpack(content: bytes, places: _Places) -> Table:
    table: Table = {}
    for field, (offset, code, count) in places.items():
        values = struct.unpack_from(f"<{count}{code}", content, offset)
        unfilled = (1 << 8 * struct.calcsize(code)) - 1
        if field.startswith("xgmi"):
            values = tuple(value for value in values if value != unfilled)
        if values and unfilled not in values:
            table[field] = values
    return table
