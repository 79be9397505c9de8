"""The counters of a job's own cgroup, and the limits of any that it is in. Version 1 or 2."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path("/sys/fs/cgroup")
_UNIFIED = ""  # version 2 names no controller
_MIB = 1 << 20
# Version 1 has no word for no limit, and gives a number near 2**63.
_NO_LIMIT_BYTES = 1 << 60


class CgroupCounters(NamedTuple):
    """None for what the job has no cgroup for, or no longer has."""

    cpu_s: float | None = None
    io_wait_s: float | None = None
    mem_wait_s: float | None = None
    mem_mib: float | None = None


class Limits(NamedTuple):
    cpus: int | None = None
    mem_mib: float | None = None


class Cgroups:
    def __init__(self) -> None:
        self._own: dict[str, Path] = {}
        self._enclosing: dict[str, Path] = {}
        self._oom_kills_by_file: dict[Path, int] = {}

    def follow(self, lines: str, own_path: Callable[[str], str | None]) -> None:
        """`lines` are the cgroups of one of the job's processes."""
        for line in lines.splitlines():
            _, controllers, path = line.split(":", 2)
            own = own_path(line)
            for controller in controllers.split(","):
                folder = ROOT / controller / (own or path).lstrip("/")
                if own:
                    self._own[controller] = folder
                # A step's limits are not the job's.
                self._enclosing[controller] = self._own.get(controller, folder)

    def counters(self) -> CgroupCounters:
        unified = self._own.get(_UNIFIED)
        return CgroupCounters(
            cpu_s=self._cpu_s(),
            io_wait_s=_waited_s(unified, "io.pressure"),
            mem_wait_s=_waited_s(unified, "memory.pressure"),
            mem_mib=self._mem_mib(),
        )

    def oom_kills(self) -> int | None:
        """So far. Version 1 counts each only in the victim's cgroup, which may since have gone."""
        if unified := self._own.get(_UNIFIED):
            return _numbers(unified, "memory.events").get("oom_kill")
        folder = self._own.get("memory")
        if not folder or not folder.exists():
            return None
        with suppress(OSError):
            for file in folder.rglob("memory.oom_control"):
                if count := _numbers(file.parent, file.name).get("oom_kill"):
                    self._oom_kills_by_file[file] = count
        return sum(self._oom_kills_by_file.values())

    def limits(self) -> Limits:
        mem_bytes = [
            int(word)
            for controller, name in ((_UNIFIED, "memory.max"), ("memory", "memory.limit_in_bytes"))
            for folder in self._upwards(controller)
            if (word := _text(folder, name)).isdecimal() and int(word) < _NO_LIMIT_BYTES
        ]
        cpus = [*self._quotas(), *self._core_counts()]
        return Limits(min(cpus, default=None), min(mem_bytes) / _MIB if mem_bytes else None)

    def _cpu_s(self) -> float | None:
        used_us = _numbers(self._own.get(_UNIFIED), "cpu.stat").get("usage_usec")
        if used_us is not None:
            return used_us / 1e6
        used_ns = _text(self._own.get("cpuacct"), "cpuacct.usage")
        return int(used_ns) / 1e9 if used_ns else None

    def _mem_mib(self) -> float | None:
        """Without the page cache, which would fill any limit. With /dev/shm, which loaders use."""
        for controller, private, shared in (
            (_UNIFIED, "anon", "shmem"),
            ("memory", "total_rss", "total_shmem"),
        ):
            sizes = _numbers(self._own.get(controller), "memory.stat")
            if private in sizes:
                return (sizes[private] + sizes.get(shared, 0)) / _MIB
        return None

    def _quotas(self) -> Iterator[int]:
        texts = [_text(folder, "cpu.max") for folder in self._upwards(_UNIFIED)]
        texts += [
            f"{_text(folder, 'cpu.cfs_quota_us')} {_text(folder, 'cpu.cfs_period_us')}"
            for folder in self._upwards("cpu")
        ]
        for text in texts:
            if found := re.fullmatch(r"(\d+) (\d+)", text):
                yield math.ceil(int(found[1]) / int(found[2]))

    def _core_counts(self) -> Iterator[int]:
        for controller, name in ((_UNIFIED, "cpuset.cpus.effective"), ("cpuset", "cpuset.cpus")):
            if ranges := re.findall(r"(\d+)(?:-(\d+))?", _text(self._own.get(controller), name)):
                yield sum(int(last or first) - int(first) + 1 for first, last in ranges)

    def _upwards(self, controller: str) -> list[Path]:
        """In a container the folders below the top may be missing, and the top is its own."""
        folder = self._enclosing.get(controller)
        folders = [folder, *folder.parents] if folder else []
        return [each for each in folders if each.is_relative_to(ROOT / controller)]


def _text(folder: Path | None, name: str) -> str:
    """Empty where the kernel or the site has not switched it on."""
    if folder is None:
        return ""
    try:
        return (folder / name).read_text().strip()
    except OSError:
        return ""


def _numbers(folder: Path | None, name: str) -> dict[str, int]:
    words = _text(folder, name).split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=False))


def _waited_s(folder: Path | None, name: str) -> float | None:
    found = re.match(r"some .* total=(\d+)", _text(folder, name))
    return int(found[1]) / 1e6 if found else None
