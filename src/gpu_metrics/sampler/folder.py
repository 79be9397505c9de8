"""The folder and the commands through which a launcher deals with its sampler."""

import sys
from pathlib import Path

from gpu_metrics.base.files import to_json, write_atomically
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.model.part import NodePart

# Lines on the sampler's standard input. End of file and SIGTERM stop it too.
STOP = b"stop\n"
READ_NOW = b"read\n"


class SamplerFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.allocation_file = path / "allocation.json"
        self.checkpoint_file = path / "checkpoint.json"
        self.login_file = path / "identity.json"
        self.marks_pipe = path / "marks"  # or a link to it, where the job cannot reach this folder

    def command(self) -> list[str]:
        return [sys.executable, "-I", "-m", "gpu_metrics.sampler", str(self.path)]

    def write_allocation(self, allocation: Allocation) -> None:
        write_atomically(self.allocation_file, to_json(allocation), 0o600, sync=False)

    def read_allocation(self) -> Allocation:
        allocation: Allocation = formats.ALLOCATION.read(self.allocation_file)
        return allocation

    def write_checkpoint(self, part_json: bytes) -> None:
        write_atomically(self.checkpoint_file, part_json, 0o600, sync=False)

    def read_checkpoint(self) -> NodePart | None:
        return formats.PART.read(self.checkpoint_file) if self.checkpoint_file.exists() else None
