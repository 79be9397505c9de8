"""Whether a GPU process is the job's."""

from pathlib import Path
from typing import Literal, NamedTuple

# "unknown" is gone, hidden, in another pid namespace, or the user's and cut off from any job.
Whose = Literal["job", "other", "unknown"]

_MAX_DEPTH = 200


class Status(NamedTuple):
    name: str
    parent_pid: int
    started_ticks: int  # with the pid, it names one process for good


def status_of(pid: int) -> Status | None:
    try:
        text = Path(f"/proc/{pid}/stat").read_bytes()
    except OSError:
        return None
    name, _, rest = text.partition(b"(")[2].rpartition(b")")
    fields = rest.split()
    return Status(name.decode(errors="backslashreplace"), int(fields[1]), int(fields[19]))


def line_of(pid: int) -> dict[int, Status]:
    """The process and its ancestors, the nearest first."""
    line: dict[int, Status] = {}
    while pid and len(line) < _MAX_DEPTH and (status := status_of(pid)):
        line[pid], pid = status, status.parent_pid
    if not line:
        raise ProcessLookupError
    return line


def uid_of(pid: int) -> int:
    """The real one. The owner of its folder is root's for any process that may not be dumped."""
    return int(Path(f"/proc/{pid}/status").read_bytes().partition(b"\nUid:")[2].split()[0])
