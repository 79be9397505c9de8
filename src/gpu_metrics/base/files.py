"""Files that a reader sees whole or not at all."""

import json
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.libc import libc
from gpu_metrics.base.nfs import despite_stale_handle

DAMAGED = ".damaged"


def _as_list(value: object) -> list[object]:
    if not isinstance(value, Sequence):
        raise TypeError(f"a {type(value).__name__} has no JSON form")
    return list(value)


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_as_list)


class Damaged(Failure):
    """Not a file of a newer format, which is never given up on."""

    def __init__(self, file: Path, fault: str) -> None:
        super().__init__(f"{file} {fault}")
        self.file = file

    def set_aside(self) -> None:
        """Keeps the file for a person to look at, out of every reader's way."""
        with suppress(FileNotFoundError):
            self.file.rename(f"{self.file}{DAMAGED}")


def write_atomically(path: Path, content: bytes, mode: int = 0o644, *, sync: bool = True) -> None:
    with atomic_file(path, mode, sync=sync) as file:
        file.write(content)


@contextmanager
def atomic_file(path: Path, mode: int = 0o644, *, sync: bool = True) -> Iterator[BinaryIO]:
    """Write by rename, which replaces a link or a pipe under that name without opening it."""
    draft = _draft_of(path)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            os.fchmod(file.fileno(), mode)
            yield file
            file.flush()
            if sync:
                os.fsync(file.fileno())
        draft.replace(path)
    except Exception as error:
        with suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def link_atomically(path: Path, target: str) -> None:
    draft = _draft_of(path)
    draft.symlink_to(target)
    draft.replace(path)


def remove_drafts(folder: Path, older_than_s: float = 0) -> None:
    """Those of writers that were killed."""
    for draft in folder.glob(".draft-*"):
        with suppress(FileNotFoundError):
            if not older_than_s or clock.epoch_s() - draft.lstat().st_mtime > older_than_s:
                draft.unlink()


def _draft_of(path: Path) -> Path:
    return path.with_name(f".draft-{os.urandom(6).hex()}")


def make_folder(path: Path, mode: int = 0o755) -> None:
    """Create a folder, and any parents, with modes that do not depend on the umask."""
    if not path.is_dir():
        make_folder(path.parent)
        make_subfolder(path, mode)


def make_subfolder(path: Path, mode: int = 0o755) -> None:
    """It makes no parents, which may have gone with their mount."""
    if not path.is_dir():
        with suppress(FileExistsError):
            path.mkdir(mode)
            set_mode(path, mode)


def set_mode(folder: Path, mode: int) -> None:
    """It keeps the setgid bit, by which project space is charged to a group."""
    with keeping_setgid(folder) as setgid:
        folder.chmod(mode | setgid)


@contextmanager
def keeping_setgid(folder: Path) -> Iterator[int]:
    """Yields that bit. A new mode or ACL clears it unless we are in the folder's group."""
    status = folder.stat()
    if not status.st_mode & stat.S_ISGID or os.geteuid() != 0:
        yield status.st_mode & stat.S_ISGID
        return
    previous_gid = libc.setfsgid(status.st_gid)
    try:
        yield stat.S_ISGID
    finally:
        libc.setfsgid(previous_gid)


def names_in(folder: Path) -> list[str]:
    """The folder's entries without drafts; none if it does not exist."""
    try:
        names = despite_stale_handle(folder, os.listdir)
    except FileNotFoundError:
        return []
    return sorted(name for name in names if not name.startswith("."))


def to_json(record: object) -> bytes:
    return _ENCODER.encode(record).encode()
