"""What /proc says of processes, mounts and this host. A vendor reads its driver's own files.

Unless it says otherwise, a function raises OSError for a process that is gone or hidden.
"""

import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

Pid = int | Literal["self"]

TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_MAX_ANCESTORS = 200
_KERNEL_THREAD_FLAG = 0x200000
_MAX_ENVIRON_BYTES = 1 << 23  # the kernel allows arguments and environment 6 MiB together


class ProcessStat(NamedTuple):
    name: str
    state: str
    parent_pid: int
    started_ticks: int  # with the pid, it names one process for good
    argument_addresses: range  # in its own memory; empty unless we may trace it

    @property
    def is_zombie(self) -> bool:
        return self.state == "Z"


class TaskStat(NamedTuple):
    """A thread's, or that of a process with all the threads that it has had."""

    name: str
    is_blocked: bool  # in a sleep that signals do not end, as on a disk or a file server
    parent_pid: int
    is_kernel_thread: bool
    cpu_ticks: int
    system_ticks: int
    reaped_ticks: int  # of the children that it has waited for
    thread_count: int
    started_ticks: int
    resident_pages: int


class Io(NamedTuple):
    """On any file system or pipe, with that of the children that it has waited for."""

    read_bytes: int
    write_bytes: int


NO_TASK = TaskStat("", False, 0, False, 0, 0, 0, 0, 0, 0)
NO_IO = Io(0, 0)


class Mount(NamedTuple):
    point: Path
    file_system: str


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def exists(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}")


def stat_of(pid: Pid) -> ProcessStat | None:
    """None if the process is gone or hidden."""
    try:
        text = _read(pid, "stat")
    except OSError:
        return None
    # The name may hold spaces and brackets.
    name, _, rest = text.partition(b"(")[2].rpartition(b")")
    field = dict(enumerate(rest.split(), 3))  # numbered as in proc(5)
    return ProcessStat(
        name=name.decode(errors="backslashreplace"),
        state=field[3].decode(),
        parent_pid=int(field[4]),
        started_ticks=int(field[22]),
        argument_addresses=range(int(field[48]), int(field[49])),
    )


def usage_of(pid: int, tid: int | None = None) -> TaskStat:
    """It can wait on a process that is stuck while it starts a program."""
    text = _read_short(f"/proc/{pid}/task/{tid}/stat" if tid else f"/proc/{pid}/stat")
    name, _, rest = text.partition(b"(")[2].rpartition(b")")
    field = rest.split(None, 22)  # 3 less than their numbers in proc(5)
    system_ticks = int(field[12])
    return TaskStat(
        name.decode(errors="backslashreplace"),
        field[0] == b"D",
        int(field[1]),
        bool(int(field[6]) & _KERNEL_THREAD_FLAG),
        int(field[11]) + system_ticks,
        system_ticks,
        int(field[13]) + int(field[14]),
        int(field[17]),
        int(field[19]),
        int(field[21]),
    )


def threads_of(pid: int) -> list[int]:
    return list(map(int, os.listdir(f"/proc/{pid}/task")))


def running_and_queued_s_of(pid: int, tid: int) -> tuple[float, float]:
    """Its time on a core, and its time in line for one. Some kernels keep neither."""
    running_ns, queued_ns, _ = _read_short(f"/proc/{pid}/task/{tid}/schedstat").split()
    return int(running_ns) / 1e9, int(queued_ns) / 1e9


def io_of(pid: int) -> Io:
    words = _read_short(f"/proc/{pid}/io").split()
    # The count of calls misses mapped files, and that of the block layer misses Lustre and NFS.
    return Io(max(int(words[1]), int(words[9])), max(int(words[3]), int(words[11])))


def private_and_shared_kib_of(pid: int) -> tuple[int, int]:
    """Resident, and backed by no file."""
    found = re.search(rb"\nRssAnon:\s*(\d+).*\n.*\nRssShmem:\s*(\d+)", _read(pid, "status"))
    return (int(found[1]), int(found[2])) if found else (0, 0)


def host_oom_kills() -> int:
    found = re.search(rb"\noom_kill (\d+)", Path("/proc/vmstat").read_bytes())
    return int(found[1]) if found else 0


def ancestry_of(pid: int) -> dict[int, ProcessStat]:
    """The process and its ancestors, the nearest first."""
    ancestry: dict[int, ProcessStat] = {}
    while pid and len(ancestry) < _MAX_ANCESTORS and (stat := stat_of(pid)):
        ancestry[pid], pid = stat, stat.parent_pid
    if not ancestry:
        raise ProcessLookupError
    return ancestry


def uid_of(pid: Pid) -> int:
    """The real one. The owner of its folder is root's for any process that may not be dumped."""
    return _status_numbers(pid, b"Uid")[0]


def groups_of(pid: Pid) -> list[int]:
    return _status_numbers(pid, b"Groups")


def cgroups_of(pid: Pid) -> str:
    """A line of ID:CONTROLLERS:PATH for each hierarchy."""
    return os.fsdecode(_read(pid, "cgroup"))


def arguments_of(pid: Pid) -> list[str]:
    """It waits on any page fault that the process is stuck in."""
    text = os.fsdecode(_read(pid, "cmdline"))
    return text.removesuffix("\0").split("\0") if text else []


def environ_of(pid: Pid, max_bytes: int = _MAX_ENVIRON_BYTES) -> dict[str, str]:
    """As the process was started. It waits on any page fault that the process is stuck in."""
    environ: dict[str, str] = {}
    for entry in os.fsdecode(_read(pid, "environ", max_bytes)).split("\0"):
        name, equals, value = entry.partition("=")
        if equals:
            environ.setdefault(name, value)  # getenv takes the first of a name too
    return environ


def own_open_files() -> dict[int, str]:
    """By descriptor, what each leads to."""
    targets = {}
    for descriptor in os.listdir("/proc/self/fd"):
        try:
            targets[int(descriptor)] = os.readlink(f"/proc/self/fd/{descriptor}")
        except FileNotFoundError:
            continue  # the listing's own, closed by now
    return targets


def mounts(table: str | Path = "/proc/self/mounts") -> list[Mount]:
    """In the table's order, so a mount follows any that it covers. /etc/fstab reads alike."""
    rows = re.findall(rb"(?m)^[ \t]*[^#\s]\S*[ \t]+(/\S*)[ \t]*(\S*)", Path(table).read_bytes())
    return [Mount(Path(_unescaped(point)), _unescaped(kind)) for point, kind in rows]


def host_memory_kib() -> dict[str, int]:
    """By the kernel's names, such as MemTotal."""
    rows = re.findall(r"(\S+):\s+(\d+) kB", Path("/proc/meminfo").read_text())
    return {name: int(size_kib) for name, size_kib in rows}


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def pid_space() -> str:
    """Two processes that give the same answer mean the same by a pid."""
    return f"{boot_id()} {os.readlink('/proc/self/ns/pid')}"


def _read(pid: Pid, name: str, max_bytes: int = -1) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read(max_bytes)


def _read_short(path: str) -> bytes:
    """A third of the cost of `open`, which counts for a job of thousands of threads."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 2048)
    finally:
        os.close(descriptor)


def _status_numbers(pid: Pid, key: bytes) -> list[int]:
    line = _read(pid, "status").partition(b"\n%s:" % key)[2].partition(b"\n")[0]
    return list(map(int, line.split()))


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), field))
