"""The supervisor's folder for one job on one node."""

from gpu_metrics.base.files import write_atomically
from gpu_metrics.base.text import printable
from gpu_metrics.sampler.folder import SamplerFolder


class NodeFolder(SamplerFolder):
    def decline(self, line: str) -> None:
        """No sampler will run. The line, if any, ends the job's output."""
        text = line and f"gpu-metrics: {printable(line)}\n"
        write_atomically(self.path / "declined", text.encode(), 0o600, sync=False)

    def is_decided(self) -> bool:
        return self.allocation_file.exists() or (self.path / "declined").exists()

    def declined_text(self) -> bytes:
        file = self.path / "declined"
        return file.read_bytes() if file.exists() else b""
