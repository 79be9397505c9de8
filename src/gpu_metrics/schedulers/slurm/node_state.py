"""A node's own files for each job.

/run/gpu-metrics/JOB.NODE exists from the Prolog to the Epilog. Its path is fixed because the hooks
cannot read config.yaml. It holds `control`, a pipe to the sampler, and `state`, a link to the run's
folder in state_dir/runs. A run's folder that nothing links to is waiting to be finished.
"""

import fcntl
import os
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpu_metrics.files import names_in
from gpu_metrics.sampler.folder import SamplerFolder

HOOK_ROOT = Path("/run/gpu-metrics")
SAMPLER_EXIT_TIMEOUT_S = 10


class HookFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.state_link = path / "state"
        self.declined_file = path / "declined"

    def tell_sampler(self, line: bytes) -> None:
        with suppress(OSError):
            pipe = os.open(self.path / "control", os.O_WRONLY | os.O_NONBLOCK)
            with open(pipe, "wb", buffering=0) as control:
                control.write(line)

    def remove(self) -> None:
        shutil.rmtree(self.path)


def hook_folders() -> list[HookFolder]:
    return [HookFolder(HOOK_ROOT / name) for name in names_in(HOOK_ROOT)]


class RunFolder(SamplerFolder):
    def note_own_process(self) -> None:
        """The launcher becomes the sampler, and keeps its pid."""
        (self.path / "process").write_text(_identity(os.getpid()) or "")

    def end_sampler(self) -> None:
        """It has been told to stop. If the driver holds it up for long, kill it."""
        try:
            identity = (self.path / "process").read_text()
            pid = int(identity.split()[0])
        except (FileNotFoundError, IndexError):
            return
        deadline_s = time.monotonic() + SAMPLER_EXIT_TIMEOUT_S
        while _identity(pid) == identity:
            if time.monotonic() > deadline_s:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                return
            time.sleep(0.01)

    def ended_at(self) -> float:
        """When a finisher first came to this run."""
        marker = self.path / "ended"
        if not marker.exists():
            marker.touch()
        return marker.stat().st_mtime

    def remove(self) -> None:
        shutil.rmtree(self.path)


def queued_runs(state_dir: Path) -> list[RunFolder]:
    """Runs whose job has left this node, the least recently tried first."""
    runs = state_dir / "runs"
    tried_at = {}
    for name in names_in(runs):
        with suppress(FileNotFoundError):
            tried_at[name] = (runs / name).stat().st_mtime
    # Read second: a launcher makes the link before the folder.
    running = {hook.state_link.resolve().name for hook in hook_folders()}
    queued = sorted(tried_at.keys() - running, key=tried_at.__getitem__)
    return [RunFolder(runs / name) for name in queued]


@contextmanager
def locked(folder: Path, *, wait: bool) -> Iterator[None]:
    """For node-local folders only. Raises BlockingIOError if it is taken and `wait` is false."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _identity(pid: int) -> str | None:
    """A live process's pid, start time and boot, which no later process has."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state == b"Z" else f"{pid} {int(fields[18])} {boot_id()}"
