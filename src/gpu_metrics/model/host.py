"""A job's CPUs, memory and I/O on one node, as its part and its summary hold them."""

from typing import TypedDict


class Thread(TypedDict):
    name: str
    pid: int
    tid: int
    cpu_util_pct: float  # of one core, in the stretches in which it ran
    cores: int | None  # how many it may run on
    waited_for_s: float  # GPU time that was put down to it


class HostFigures(TypedDict):
    """docs/reference/processes-and-steps.md gives the meanings.

    Each null has its reason in `unavailable`.
    """

    measured_s: float
    cpus: int | None
    cpu_used_s: float | None
    cpu_util_pct: float | None
    cpu_wait_s: float | None
    mem_peak_mib: float | None
    mem_last_mib: float | None
    mem_limit_mib: float | None
    mem_wait_s: float | None
    oom_kills: int | None
    read_bytes: int | None
    write_bytes: int | None
    io_wait_s: float | None
    threads: list[Thread]
    unavailable: dict[str, str]
    estimated: dict[str, str]


class HostTimeline(TypedDict):
    """Means over equal steps from the part's `measured_from`; null where nothing was read."""

    step_s: float
    cpu_util_pct: list[float | None]
    busiest_thread_pct: list[float | None]
    mem_used_mib: list[float | None]
    read_mib_per_s: list[float | None]
    write_mib_per_s: list[float | None]


class HostPart(TypedDict):
    figures: HostFigures
    timeline: HostTimeline | None
    # From and to, since `measured_from`: much was read or written while a GPU did no work.
    transfers_s: list[list[float]]


class HostNode(HostFigures):
    node: str
    mem_growth_mib: float | None
    unused_s_by_wait: dict[str, float]  # over its GPUs
