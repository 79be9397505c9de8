"""What `doctor --hardware` measures of a driver, and what `doctor --record` keeps."""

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


class DeviceSurvey(TypedDict):
    rings: list[Ring]
    calls: list[Call]  # the dearest first
    other_devices_opened: list[str]  # by opening the last card alone


class RecordedCall(TypedDict):
    call: str  # the function, and after a colon the field, clock or ring that was asked for
    at_s: float
    took_us: float
    status: int  # the driver's error code, or 0
    answer: list[float]  # in the driver's own units


class RecordedDevice(TypedDict):
    card: int
    slice: int | None
    name: str | None
    calls: list[RecordedCall]


class DriverRecording(TypedDict):
    schema: int
    vendor: str
    driver_version: str | None
    start_s: float  # how long the driver took to start
    devices: list[RecordedDevice]
