"""Reading sysfs, where any file may be absent, refused or gone by the next look."""

import os
import re
from pathlib import Path

DRM = Path("/sys/class/drm")
KFD = Path("/sys/class/kfd/kfd")

GARBAGE = "the driver gave impossible values"
UNSUPPORTED = "not supported by this GPU"
# amdgpu refuses every reading while it resets a GPU.
UNANSWERED = "the driver did not answer"
_MAX_FILE_BYTES = 1 << 16


def read_bytes(file: Path) -> bytes:
    # In one call, because each asks the firmware anew.
    with open(file, "rb", buffering=0) as stream:
        return stream.read(_MAX_FILE_BYTES)


def text(file: Path) -> str:
    """Empty if it cannot be read."""
    try:
        return read_bytes(file).decode(errors="replace").strip()
    except OSError:
        return ""


def number(file: Path) -> int | None:
    content = text(file)
    return int(content) if re.fullmatch("[0-9]{1,20}", content) else None


def properties(file: Path) -> dict[str, int]:
    pairs = re.findall(r"^(\w+) ([0-9]{1,20})$", text(file), re.MULTILINE)
    return {name: int(value) for name, value in pairs}


def numbered(folder: Path, prefix: str = "") -> list[int]:
    """The N of each entry `prefixN`, in order."""
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    matches = (re.fullmatch(f"{prefix}([0-9]+)", name) for name in names)
    return sorted(int(match[1]) for match in matches if match)


def hwmon(card: Path) -> Path:
    numbers = numbered(card / "hwmon", "hwmon")
    return card / f"hwmon/hwmon{numbers[0] if numbers else 0}"


class Gauge:
    """The number in the first of some files that exists, if it is a possible one."""

    def __init__(self, *files: Path, per_unit: float = 1, least: float = 0, most: float) -> None:
        self._files = files
        self._per_unit = per_unit
        self._least, self._most = least, most
        self.problem: str | None = None
        self.rejected = 0

    def read(self) -> float | None:
        self.problem = UNSUPPORTED
        for file in self._files:
            try:
                return self._checked(read_bytes(file))
            except FileNotFoundError:
                continue
            except OSError:
                self.problem = UNANSWERED
        return None

    def _checked(self, content: bytes) -> float | None:
        # A PCI link's speed is followed by its unit.
        match = re.match(rb"[0-9]{1,20}(\.[0-9]+)?(?=\s|$)", content)
        if match and self._least <= (value := float(match[0]) / self._per_unit) <= self._most:
            self.problem = None
            return value
        self.problem = GARBAGE
        self.rejected += 1
        return None
