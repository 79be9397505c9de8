"""Reads slurm.conf and its includes, with no daemon running."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base.errors import Failure

MAX_INCLUDE_DEPTH = 10


class Setting(NamedTuple):
    key: str
    value: str
    file: Path


class SlurmConf:
    def __init__(self, file: Path, cluster: str = "") -> None:
        """`cluster` is for the %c of an include, in a file that has no ClusterName."""
        self.file = file
        self._cluster = cluster
        self.lines: list[str] = []
        self._settings: list[Setting] = []
        self._read(file, depth=0)

    def all(self, key: str) -> list[Setting]:
        return [setting for setting in self._settings if setting.key.lower() == key.lower()]

    def last(self, key: str) -> Setting | None:
        return next(reversed(self.all(key)), None)

    def sibling_lines(self, name: str) -> list[str]:
        """Those of another of Slurm's files, with its includes; none if there is no such file."""
        file, cluster = self.file.with_name(name), self.last("ClusterName")
        return SlurmConf(file, cluster.value if cluster else "").lines if file.exists() else []

    def scripts(self, key: str) -> list[Path]:
        return [file for setting in self.all(key) for file in self.matches(setting.value)]

    def matches(self, pattern: str) -> list[Path]:
        """The files of a script's path or glob, in the order in which Slurm runs them."""
        return sorted(Path("/").glob(str(self.file.parent / pattern).lstrip("/")), reverse=True)

    def _read(self, file: Path, depth: int) -> None:
        if depth > MAX_INCLUDE_DEPTH:
            raise Failure(f"{file} includes itself")
        text = re.sub(r"(?<!\\)#.*", "", os.fsdecode(file.read_bytes()))
        for line in re.sub(r"\\[ \t\r]*\n", "", text).splitlines():
            if include := re.match(r"\s*include\s+(\S+)", line, re.IGNORECASE):
                cluster = self.last("ClusterName")
                name = include[1].replace(
                    "%c", (cluster.value if cluster else self._cluster).lower()
                )
                # Slurm 22.05 looks beside the including file, later ones beside slurm.conf.
                beside_top = self.file.parent / name
                self._read(beside_top if beside_top.exists() else file.parent / name, depth + 1)
            else:
                self.lines.append(line)
                self._settings += (Setting(key, value, file) for key, value in pairs_in(line))


def pairs_in(line: str) -> list[tuple[str, str]]:
    found = re.findall(r'(\w+)\s*=\s*(?:"([^"]*)"|(\S+))', line)
    return [(key, quoted or bare) for key, quoted, bare in found]
