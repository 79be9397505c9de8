"""Getting past what an NFS client remembers, when another host has changed the files."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

STALE_RETRIES = 5


def revalidate(folder: Path) -> None:
    """Opening a folder makes NFS ask its server, and forget names that have since come or gone."""
    with suppress(OSError):
        os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))


def despite_stale_handle(path: Path, read: Callable[[Path], T]) -> T:
    """NFS gives ESTALE for what another host has replaced or removed while we were reading it."""
    for _ in range(STALE_RETRIES):
        try:
            return read(path)
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        revalidate(path.parent.parent)
        revalidate(path.parent)
    return read(path)
