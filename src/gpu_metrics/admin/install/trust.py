"""Root will run this code and write this store for every job, and users will read both."""

import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os import stat_result
from pathlib import Path

import gpu_metrics
from gpu_metrics.config.settings import Settings, user_name


def trust_warnings(scheduler_prefix: Path, settings: Settings) -> Iterator[str]:
    code = _code()
    if path := _first_changeable([*code, scheduler_prefix], {"root"}):
        yield (
            f"Somebody other than root can change {path}, and root will run code from there for "
            "every job. Install gpu-metrics and the scheduler where only root can write."
        )
    if path := _first_changeable([settings.store.parent], {"root", settings.store_user}):
        yield f"Others can change {path}, and so swap the store. Put it where they cannot."
    own = [
        settings.rules_file,
        settings.templates_folder,
        *map(Path, (settings.on_summary or ())[:1]),
    ]
    if path := _first_changeable(filter(Path.exists, own), {"root"}):
        yield f"Somebody other than root can change {path}, which shapes or receives every report."
    if path := _first_closed([*code, settings.store]):
        yield f"Users cannot enter {path}, so `gpu-metrics show` will not work for them."


def portal_warnings() -> Iterator[str]:
    if path := _first_changeable(_code(), {"root"}):
        yield (
            f"Somebody other than root can change {path}, and the portal will run code from there "
            "as each user. Install gpu-metrics where only root can write."
        )
    if path := _first_closed(_code()):
        yield f"Users cannot enter {path}, so the app will not start for them."


def _code() -> list[Path]:
    return [Path(sys.executable), Path(sys.executable).resolve(), Path(gpu_metrics.__file__)]


def _first_closed(paths: Iterable[Path]) -> Path | None:
    for path, status in _on_the_way_to(paths):
        if stat.S_ISDIR(status.st_mode) and not status.st_mode & stat.S_IXOTH:
            return path
    return None


def is_beyond_users(path: Path) -> bool:
    """Not so under a sticky folder, where another user could make it anew once it has gone."""
    is_open = any(status.st_mode & stat.S_IWOTH for _, status in _on_the_way_to([path]))
    return not is_open and _first_changeable([path], {"root", "slurm"}) is None


def _first_changeable(paths: Iterable[Path], trusted_users: set[str]) -> Path | None:
    for path, status in _on_the_way_to(paths):
        writers = stat.S_IWOTH | (stat.S_IWGRP if status.st_gid else 0)
        is_open = status.st_mode & writers and not status.st_mode & stat.S_ISVTX
        if is_open or user_name(status.st_uid) not in trusted_users:
            return path
    return None


def _on_the_way_to(paths: Iterable[Path]) -> Iterator[tuple[Path, stat_result]]:
    """Each path and the folders that lead to it, as far as they exist."""
    for path in paths:
        for part in (*reversed(path.parents), path):
            with suppress(OSError):
                yield part, part.stat()
