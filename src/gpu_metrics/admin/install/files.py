"""The files that an installation writes, and the site's store."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base.deployables import DEPLOYABLES
from gpu_metrics.base.files import make_folder, write_atomically
from gpu_metrics.config.settings import Settings
from gpu_metrics.store.setup import can_open_to_users, create_store


class PlannedFile(NamedTuple):
    path: Path
    content: bytes
    mode: int


class Instruction(NamedTuple):
    """Something that is left for a person to do."""

    text: str
    line: str  # what to type, if anything


def staged(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def on_node(root: Path, path: Path) -> Path:
    """Where a node will see a file that may lie inside its image."""
    return "/" / path.relative_to(root) if path.is_relative_to(root) else path


def lasting(path: Path) -> Path:
    """A name for one of our files that outlasts an upgrade of the deb or the RPM.

    Those run each release from a folder of its own, and keep a link to the newest.
    """
    link = Path(sys.prefix, "current")
    release = link.resolve()
    return link / path.relative_to(release) if path.is_relative_to(release) else path


def filled(template: str, values: dict[str, str]) -> bytes:
    text = (DEPLOYABLES / template).read_text()
    return os.fsencode(re.sub(r"@([A-Z_]+)@", lambda name: values[name[1]], text))


def is_current(file: PlannedFile, root: Path) -> bool:
    path = staged(root, file.path)
    is_runnable = not file.mode & 0o100 or os.access(path, os.X_OK)
    return path.is_file() and path.read_bytes() == file.content and is_runnable


def write_files(files: Iterable[PlannedFile], root: Path, *, dry_run: bool) -> Iterator[str]:
    """Yields a line for each thing done, or that would be done."""
    for file in files:
        path = staged(root, file.path)
        if is_current(file, root):
            yield f"kept {path}"
        elif dry_run:
            yield f"would write {path}"
            if path.suffix != ".so":
                yield from (f"  | {line}" for line in os.fsdecode(file.content).splitlines())
        else:
            make_folder(path.parent)
            # By rename: the scheduler may be running the hook, or have the plugin mapped.
            write_atomically(path, file.content, file.mode)
            yield f"wrote {path}"


def remove_files(paths: Iterable[Path], root: Path) -> Iterator[str]:
    for path in paths:
        with suppress(FileNotFoundError):
            staged(root, path).unlink()
            yield f"removed {staged(root, path)}"


def install_store(
    settings: Settings, root: Path, warnings: list[str], *, dry_run: bool
) -> Iterator[str]:
    path = settings.store
    if root != Path("/"):
        yield f"left the store {path} alone: create it from a host that mounts it"
        return
    store, existed = settings.store_spec(), os.path.isdir(path)
    if dry_run:
        yield f"{'would keep' if existed else 'would create'} the store {path}"
        return
    create_store(store, settings.store_user)
    yield f"{'kept' if existed else 'created'} the store {path}"
    # The trial changes the folder's time, and a repeated install is to change nothing.
    if not (existed and settings.file.exists()) and not can_open_to_users(store):
        warnings.append(
            "The store's file system has no ACLs, so it stays closed to users. They still get "
            "their report files, but `gpu-metrics show` gives them only a job's totals. "
            "`readers: everyone` in config.yaml would open every job's figures to all."
        )
