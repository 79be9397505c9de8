"""The sinks `stdout` and `file`: one JSON record a line."""

import fcntl
import os
import stat
import sys
from collections.abc import Sequence

from gpu_metrics.base.errors import describe
from gpu_metrics.collectors.api import Fatal, Payload


def _lines(records: Sequence[Payload]) -> bytes:
    return b"".join(record.as_json() + b"\n" for record in records)


def _write_all(descriptor: int, content: bytes) -> None:
    left = memoryview(content)
    while left:
        left = left[os.write(descriptor, left) :]


class StdoutSink:
    def write(self, records: Sequence[Payload]) -> None:
        try:
            _write_all(sys.stdout.fileno(), _lines(records))
        except OSError as error:
            # What went out cannot be taken back, so a second try would garble it.
            raise Fatal(f"standard output: {describe(error)}") from None


class FileSink:
    """It appends, and never rotates. The file is opened anew for each chunk, for logrotate."""

    def __init__(self, file_path: str = "", job_file_path: str = "", node_file_path: str = ""):
        if not (file_path or (job_file_path and node_file_path)):
            raise ValueError("The sink file needs -o file_path=FILE.")
        self._path = file_path
        self._paths = {"job_file_path": job_file_path, "node_file_path": node_file_path}

    def write(self, records: Sequence[Payload]) -> None:
        path = os.path.expanduser(self._paths.get(records[0].file_sink_option) or self._path)
        if not path:
            raise Fatal("the sink file needs -o file_path=FILE for this collector")
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, "a+b", buffering=0) as file:
            try:
                append_whole(file.fileno(), _lines(records))
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None


def append_whole(descriptor: int, content: bytes) -> None:
    """Whole or not at all."""
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        _write_all(descriptor, content)
        return
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    size = os.fstat(descriptor).st_size
    # A writer that was killed may have left half a line.
    if size > 0 and os.pread(descriptor, 1, size - 1) != b"\n":
        content = b"\n" + content
    try:
        _write_all(descriptor, content)
        os.fsync(descriptor)
    except OSError:
        os.ftruncate(descriptor, size)
        raise
