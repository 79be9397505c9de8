"""What `doctor --hardware` measures of a driver."""

from typing import TypedDict


class Ring(TypedDict):
    uuid: str
    kind: str
    samples: int
    period_s: float | None
    depth_s: float | None
    problem: str | None


class Call(TypedDict):
    name: str
    count: int
    median_us: float
    longest_us: float


class Survey(TypedDict):
    rings: list[Ring]
    calls: list[Call]  # the dearest first
    other_devices_opened: list[str]  # by opening the last card alone
