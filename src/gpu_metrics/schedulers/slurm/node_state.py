"""A node's own files for each job. They are in /run, which a failing disk does not reach.

JOB.NODE exists from the Prolog to the Epilog. It holds `control`, a pipe to the sampler, and
`state`, a link to the run's folder in node/runs. A run's folder that nothing links to is waiting
to be finished. Its spare, of the same name in state_dir/runs, outlasts a reboot.
"""

import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base import clock, proc
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import make_folder, names_in, to_json, write_atomically
from gpu_metrics.base.waiting import in_time, wait_until
from gpu_metrics.marks.wire import SLURM_FOLDER
from gpu_metrics.model import formats
from gpu_metrics.sampler.folder import STOP, SamplerFolder

# Fixed, because the hooks cannot read config.yaml.
HOOK_ROOT = Path("/run/gpu-metrics")
NODE_FOLDER = HOOK_ROOT / "node"
RUNS_IN_MEMORY = NODE_FOLDER / "runs"
MISSED_RUNS = NODE_FOLDER / "missed"
SAMPLER_EXIT_TIMEOUT_S = 10
DISK_TIMEOUT_S = 3


class HookFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.job_id = path.name.partition(".")[0]
        self.state_link = path / "state"
        self.declined_file = path / "declined"  # why the job gets no sampler
        self.broken_mark = path / "broken"  # that is for a fault of ours
        # Nothing has shown that the job has GPUs. It is empty while that is still in doubt.
        self.gpuless_mark = path / "gpuless"
        self.marks_pipe = Path(SLURM_FOLDER, self.job_id)  # where its owner can reach it

    def run(self) -> "RunFolder | None":
        with suppress(FileNotFoundError):
            return RunFolder(self.state_link.readlink())
        return None

    def tell_sampler(self, line: bytes) -> None:
        with suppress(OSError):
            pipe = os.open(self.path / "control", os.O_WRONLY | os.O_NONBLOCK)
            with open(pipe, "wb", buffering=0) as control:
                control.write(line)

    def make_marks_pipe(self, owner_uid: int) -> None:
        """The Prolog has, unless it is from an earlier release or was told of no GPUs."""
        make_folder(self.marks_pipe.parent, 0o711)
        with suppress(FileExistsError):
            os.mkfifo(self.marks_pipe, 0o600)
        os.chown(self.marks_pipe, owner_uid, -1)

    def remove_marks_pipe(self) -> None:
        with suppress(OSError):
            self.marks_pipe.unlink()

    def close(self) -> None:
        """In place of an Epilog that will not come. The run joins the node's queue."""
        self.tell_sampler(STOP)
        self.remove_marks_pipe()
        shutil.rmtree(self.path, ignore_errors=True)


def hook_folders() -> list[HookFolder]:
    """Of the jobs that have GPUs here."""
    hooks = [HookFolder(HOOK_ROOT / name) for name in names_in(HOOK_ROOT) if name[0].isdecimal()]
    return [hook for hook in hooks if not hook.gpuless_mark.exists()]


def run_name(job_id: str, node: str, at_s: float) -> str:
    return f"{job_id}.{node}.{at_s:.3f}"


class RunFolder(SamplerFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.job_id = path.name.partition(".")[0]
        # Empty files. The hooks make the first two as well.
        self.orphaned_mark = path / "orphaned"  # no Epilog came
        self.overdue_mark = path / "overdue"  # the Epilog had to kill the sampler
        self.ended_mark = path / "ended"  # a finisher has come; its time says when
        self.reported_mark = path / "reported"  # its owner got a report while the store was away
        self.stored_mark = path / "stored"  # the run is in the store, and still owes something
        self.done_mark = path / "done"  # all that is left is to remove it
        self.logged_mark = path / "logged"  # a missed run has had its line
        self.missed_file = path / "missed"  # why it had no sampler
        self._problem_file = path / "problem.json"

    def note_own_process(self) -> None:
        """The launcher becomes the sampler, and keeps its pid."""
        (self.path / "process").write_text(_process_identity(os.getpid()) or "")

    def end_sampler(self) -> None:
        """It has been told to stop. If the driver holds it up for long, kill it."""
        try:
            identity = (self.path / "process").read_text()
            pid = int(identity.split()[0])
        except (FileNotFoundError, IndexError):
            return
        deadline_s = clock.monotonic_s() + SAMPLER_EXIT_TIMEOUT_S
        if not wait_until(lambda: _process_identity(pid) != identity, deadline_s, max_pause_s=0.1):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def ended_s_ago(self) -> float:
        """Since a finisher first came to this run."""
        if not self.ended_mark.exists():
            self.ended_mark.touch()
            os.utime(self.ended_mark, (clock.epoch_s(),) * 2)
        return max(clock.epoch_s() - self.ended_mark.stat().st_mtime, 0)

    def problem(self) -> str | None:
        """Why the last attempt to finish it failed."""
        with suppress(OSError, Failure, KeyError):
            return str(formats.NODE_PROBLEM.read(self._problem_file)["problem"])
        return None

    def note_problem(self, problem: str) -> None:
        with suppress(OSError):
            record = {"schema": formats.NODE_PROBLEM.version, "problem": problem}
            write_atomically(self._problem_file, to_json(record), 0o600, sync=False)

    def set_aside(self) -> Path:
        """Out of the queue, for a person to look at."""
        return self.path.rename(self.path.with_name(f".damaged-{self.path.name}"))

    def remove(self) -> None:
        # A read-only disk refuses even to rename what is not there.
        if not self.path.is_dir():
            return
        # By rename, so that a folder that is half gone does not pass for a run without figures.
        with suppress(FileNotFoundError):
            self.path.rename(self.path.with_name(f".removed-{os.urandom(6).hex()}"))
        # With those of finishers that were killed here.
        for removed in self.path.parent.glob(".removed-*"):
            shutil.rmtree(removed, ignore_errors=True)


def queued_in_memory() -> list[RunFolder]:
    return _queued_in(RUNS_IN_MEMORY)


def queued_on_disk(state_dir: Path) -> list[RunFolder]:
    """Those that memory has lost."""
    runs = in_time(lambda: _queued_in(state_dir / "runs"), DISK_TIMEOUT_S, state_dir)
    return [run for run in runs if not (RUNS_IN_MEMORY / run.path.name).exists()]


def _queued_in(folder: Path) -> list[RunFolder]:
    """Runs whose job has left this node, the least recently tried first."""
    tried_at = {}
    for name in names_in(folder):
        with suppress(FileNotFoundError):
            tried_at[name] = (folder / name).stat().st_mtime
    # Read second: a launcher makes the link before the folder.
    running = {run.path.name for hook in hook_folders() if (run := hook.run())}
    queued = sorted(tried_at.keys() - running, key=tried_at.__getitem__)
    return [RunFolder(folder / name) for name in queued]


def missed_run_files() -> list[Path]:
    return [MISSED_RUNS / name for name in names_in(MISSED_RUNS)]


def slot_file(number: int) -> Path:
    """What a finisher locks while it works on the queue. It is empty."""
    file = NODE_FOLDER / f"slot-{number}"
    make_folder(NODE_FOLDER, 0o700)
    file.touch()
    return file


def _process_identity(pid: int) -> str | None:
    """A live process's pid, start time and boot, which no later process has."""
    stat = proc.stat_of(pid)
    if stat is None or stat.is_zombie:
        return None
    return f"{pid} {stat.started_ticks} {proc.boot_id()}"
