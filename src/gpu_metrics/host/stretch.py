"""What the job did on the host between two looks."""

from typing import Literal, NamedTuple

Source = Literal["cgroup", "processes"]


class ThreadUse(NamedTuple):
    """Shares are of the stretch's time, from 0 to 1."""

    pid: int
    tid: int
    name: str
    running_share: float
    queued_share: float  # ready to run, with no core free
    system_share: float  # the part of `running_share` that was in the kernel
    cores: frozenset[int]  # those that it may run on; empty if it was not asked

    @property
    def wanted_share(self) -> float:
        return min(self.running_share + self.queued_share, 1)


class HostStretch(NamedTuple):
    # On the kernel's clock, as are the counters that the rates come from.
    length_s: float
    cpus: int
    cores_used: float
    # The part of `cores_used` that no living thread accounts for.
    unseen_cores: float
    threads: list[ThreadUse]  # those that ran, the keenest first
    blocked_share: float  # with some thread waiting for storage
    read_bytes_per_s: float
    write_bytes_per_s: float
    mem_mib: float
    mem_source: Source
    mem_limit_mib: float  # its cgroup's, or else all that the node has
    has_mem_limit: bool
    mem_wait_share: float | None
    oom_kills: int
    are_oom_kills_exact: bool
    # False before the job's first process starts, and once its last has gone.
    has_processes: bool
    # Those that ended took their counters with them, so the rates are too low.
    has_lost_counters: bool
