"""The two limits that an MPS client was started with. Nothing else of its environment is kept."""

import os
import re
import threading
from contextlib import suppress

from gpu_metrics.base import proc
from gpu_metrics.model.part import Process

THREADS = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
MEMORY = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"
SERVER_NAME = "nvidia-cuda-mps"  # as the kernel cuts it
NO_CLIENT_ACTIVITY = "the driver credits all MPS activity to the server"

_MEMORY_ITEM = r"(\d+|(GPU|MIG)-[\w/-]+)=\d+[KMG]B?"
_MAX_ENVIRON_BYTES = 1 << 21
_MAX_VALUE_LENGTH = 400
_MAX_READERS = 8
_USUAL_READ_S = 0.01
_readers: list[threading.Thread] = []


def read_limits(process: Process, started_ticks: int) -> bool:
    """Fills in `process`, from a thread: the read waits on any page fault that it is stuck in.

    False if too many are stuck to try now.
    """
    if is_any_reader_stuck() and len(_readers) >= _MAX_READERS:
        return False
    reader = threading.Thread(target=_read, args=[process, started_ticks], daemon=True)
    _readers.append(reader)
    reader.start()
    reader.join(_USUAL_READ_S)
    return True


def is_any_reader_stuck() -> bool:
    _readers[:] = [reader for reader in _readers if reader.is_alive()]
    return bool(_readers)


def limit_faults(limits: dict[str, str]) -> list[str]:
    faults = []
    threads, memory = limits.get(THREADS), limits.get(MEMORY)
    if threads is not None and not (
        re.fullmatch(r"[0-9]+(\.[0-9]+)?", threads) and 0 < float(threads) <= 100
    ):
        faults.append(f"{THREADS} should be a number from 1 to 100")
    if memory is not None and not re.fullmatch(f"{_MEMORY_ITEM}(,{_MEMORY_ITEM})*", memory):
        faults.append(f"{MEMORY} should be DEVICE=SIZE, such as 0=15G")
    return faults


def _read(process: Process, started_ticks: int) -> None:
    with suppress(OSError):
        environ = proc.environ_of(process["pid"], _MAX_ENVIRON_BYTES)
        stat = proc.stat_of(process["pid"])
        # The pid may have gone to somebody else meanwhile.
        if environ and stat and stat.started_ticks == started_ticks:
            limits = {
                name: _storable(environ[name]) for name in (THREADS, MEMORY) if name in environ
            }
            process["mps_limit_faults"] = limit_faults(limits)
            process["mps_limits"] = limits


def _storable(value: str) -> str:
    return os.fsencode(value)[:_MAX_VALUE_LENGTH].decode(errors="backslashreplace")
