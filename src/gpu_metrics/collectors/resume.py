"""How far a collector has got, kept in a file."""

import fcntl
import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import click

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import make_folder, to_json, write_atomically
from gpu_metrics.collectors.api import Context, Fatal, ResumePoint
from gpu_metrics.config.settings import personal_store
from gpu_metrics.model import formats
from gpu_metrics.store.layout import file_name

STATE_FILE_OPTION = click.Option(
    ["--state-file"],
    type=click.Path(path_type=Path),
    help="Where to note how far the collector has got.  "
    "[default: under ~/.local/state/gpu-metrics.collect]",
)


class Cursor:
    """All before `next_s` has been sent. So has each of `sent`, which came at or after it.

    Things can turn up late, so `next_s` stays behind the clock, and that stretch is read again.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        self.next_s: float | None = None
        self.sent: dict[str, float] = {}
        if file.exists():
            try:
                record = formats.COLLECTOR_CURSOR.read(file)
                self.next_s = float(record["next_s"])
                self.sent = {key: float(at_s) for key, at_s in record["sent"].items()}
            except Failure as failure:
                raise Fatal(str(failure)) from None
            except (AttributeError, KeyError, TypeError, ValueError):
                raise Fatal(f"{file} is not a collector's resume point") from None

    def is_new(self, key: str, at_s: float) -> bool:
        return at_s >= (self.next_s or 0) and key not in self.sent

    def moved(self, next_s: float, sent: Mapping[str, float]) -> ResumePoint:
        self.next_s = max(next_s, self.next_s or 0)
        self.sent = {key: s for key, s in {**self.sent, **sent}.items() if s >= self.next_s}
        content = to_json(
            {"schema": formats.COLLECTOR_CURSOR.version, "next_s": self.next_s, "sent": self.sent}
        )
        return ResumePoint(lambda: write_atomically(self.file, content, 0o600))


def state_folder() -> Path:
    return Path(f"{personal_store()['root']}.collect")


@contextmanager
def cursor_of(context: Context, name: str, file: Path | None, *task: object) -> Iterator[Cursor]:
    """Each cluster, destination and task has its own, which one process at a time may hold."""
    if file is None:
        digest = hashlib.sha256(to_json([context.destination, *task])).hexdigest()[:12]
        file = state_folder() / f"{name}.{file_name(context.cluster)}.{digest}.json"
    if context.is_dry_run:
        yield Cursor(file)
        return
    make_folder(file.parent, 0o700)
    with open(f"{file}.lock", "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Fatal(f"another collector is using {file}") from None
        yield Cursor(file)
