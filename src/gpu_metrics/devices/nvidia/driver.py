"""The NVML session, and the one place where its errors become reasons."""

import ctypes
import os
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

import pynvml

from gpu_metrics.base import clock
from gpu_metrics.devices import slow_start
from gpu_metrics.devices.gpu import DriverError

T = TypeVar("T")

GARBAGE = "the driver gave impossible values"
LOST = "the GPU fell off the bus"
NEEDS_RESET = "the GPU needs a reset"
UNSUPPORTED = "not supported by this GPU"
_LASTING_REASONS = {
    pynvml.NVML_ERROR_NOT_SUPPORTED: UNSUPPORTED,
    pynvml.NVML_ERROR_INVALID_ARGUMENT: UNSUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: "not supported by this driver",
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH: "not supported by this driver",
    pynvml.NVML_ERROR_NO_PERMISSION: "the driver denied permission",
}
_REASONS = {
    **_LASTING_REASONS,
    pynvml.NVML_ERROR_GPU_IS_LOST: LOST,
    pynvml.NVML_ERROR_RESET_REQUIRED: NEEDS_RESET,
    pynvml.NVML_ERROR_NOT_FOUND: "the driver does not have this GPU",
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "no NVIDIA driver (libnvidia-ml.so.1 was not found)",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "no NVIDIA driver (its kernel module is not loaded)",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "the NVIDIA driver and its library do not match",
}
FAILURES_TO_OPEN = (
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_RESET_REQUIRED,
    pynvml.NVML_ERROR_UNKNOWN,
)
_VENDOR = "NVIDIA"
_users = 0


def reason(code: int) -> str:
    return _REASONS.get(code, f"the driver failed with NVML error {code}")


def is_lasting(code: int) -> bool:
    return code in _LASTING_REASONS


@contextmanager
def as_driver_error() -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        raise DriverError(reason(error.value)) from error
    except UnicodeDecodeError as error:
        raise DriverError(GARBAGE) from error


def start(flags: int = 0) -> None:
    """Each call needs a `stop`. Only the first reaches the driver."""
    global _users
    began_s = clock.monotonic_s()
    if not _users:
        # With this set, NVML answers nearly every call with "not supported".
        os.environ.pop("NVML_MPS_DEVICE_ENUMERATION", None)
        with as_driver_error():
            pynvml.nvmlInitWithFlags(flags)
    _users += 1
    if clock.monotonic_s() - began_s >= slow_start.SLOW_S:
        keep()


def stop() -> None:
    global _users
    _users -= 1
    if not _users:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def is_started() -> bool:
    return _users > 0


def keep() -> None:
    """Beyond the end of the present session."""
    if _VENDOR not in slow_start.kept:
        slow_start.kept.add(_VENDOR)
        start()


def stop_keeping() -> None:
    if _VENDOR in slow_start.kept:
        slow_start.kept.remove(_VENDOR)
        stop()


def start_for_good() -> int:
    """Returns the number of cards. Shutting down could hang on one, so the exit must do."""
    start()
    with as_driver_error():
        return int(pynvml.nvmlDeviceGetCount())


@contextmanager
def session() -> Iterator[None]:
    start()
    try:
        yield
    finally:
        stop()


def version() -> tuple[int, ...]:
    """Such as (580, 82, 7). Empty if the driver does not say."""
    text = Probe(pynvml.nvmlSystemGetDriverVersion).read() or ""
    return tuple(map(int, re.findall("[0-9]+", text)))


def layout_of(structure: Any, **codes: str) -> struct.Struct:
    """For reading some fields of an array of pynvml's structures, which are slow one by one."""
    layout, end = "=", 0
    for name, code in codes.items():
        offset = getattr(structure, name).offset
        layout, end = f"{layout}{offset - end}x{code}", offset + struct.calcsize(f"={code}")
    return struct.Struct(f"{layout}{ctypes.sizeof(structure) - end}x")


def call(function: str, *arguments: Any, unless: int | None = None) -> bool:
    """Past pynvml's wrapper, where that costs more than the driver. False for the code `unless`."""
    code = pynvml._nvmlGetFunctionPointer(function)(*arguments)
    if code and code != unless:
        raise pynvml.NVMLError(code)
    return not code


class Probe(Generic[T]):
    """One reading, from the first of some driver calls that this GPU supports.

    An unsupported call is made only once. Any other failure is retried at the next reading.
    """

    def __init__(self, *calls: Callable[[], T], plausible: Callable[[T], bool] | None = None):
        self._calls = list(calls)
        self._plausible = plausible
        self._has_worked = False
        self.fell_back = False
        self.problem: str | None = None
        self.rejected = 0

    @property
    def is_given_up(self) -> bool:
        return not self._calls

    def read(self) -> T | None:
        while self._calls:
            try:
                value = self._calls[0]()
            except pynvml.NVMLError as error:
                self.problem = reason(error.value)
                if self._has_worked or not is_lasting(error.value):
                    return None
                del self._calls[0]
                self.fell_back = True
                continue
            except UnicodeDecodeError:
                return self.reject()
            self._has_worked = True
            if self._plausible and not self._plausible(value):
                return self.reject()
            self.problem = None
            return value
        return None

    def reject(self) -> T | None:
        self.rejected += 1
        self.problem = GARBAGE
        return None
