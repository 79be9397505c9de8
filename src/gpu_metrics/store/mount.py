"""Tells the site's store from the bare folder that it is mounted on.

A store holds a marker file, and a host that has seen the marker remembers so in its state_dir.
A host that has not can go only by the mounts that it is configured to have.
"""

import os
import re
import zlib
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from gpu_metrics.base import proc
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import make_folder, names_in, to_json, write_atomically
from gpu_metrics.base.nfs import revalidate
from gpu_metrics.base.waiting import NoAnswer, in_time
from gpu_metrics.config.settings import Settings
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.store.access import as_ourselves, as_store_owner

MARKER = ".gpu-metrics-store"
FSTAB = Path("/etc/fstab")
MOUNT_UNITS = Path("/etc/systemd/system")
_DISK_TIMEOUT_S = 2


class StoreGone(Failure):
    pass


def check_not_lost(store: StoreSpec) -> None:
    """Raises if this host knows that the folder is not the store. It may yet have to be made."""
    if store["personal"]:
        return
    root = Path(store["root"])
    with as_store_owner(store):
        if _is_marked(root):
            _remember(store)
        elif not names_in(root) and (point := _unmounted_point_above(root)):
            raise StoreGone(f"the store {root} is not there: {point} is not mounted")
        elif _is_remembered(store) and not _holds_a_run(root):
            raise StoreGone(f"the store {root} is not there: {MARKER} has gone; is it mounted?")


def check_there(store: StoreSpec) -> None:
    """Raises unless the store is there, or is one that the first write makes."""
    check_not_lost(store)
    root = Path(store["root"])
    with as_store_owner(store):
        if not (root.is_dir() or _is_made_on_demand(store)):
            raise StoreGone(f"the store {root} is not there; is it mounted?")


def doubt_about(store: StoreSpec) -> str | None:
    """What to tell a reader who finds nothing in it. A login node may remember no store."""
    try:
        check_there(store)
    except StoreGone as gone:
        return str(gone)
    root = Path(store["root"])
    with as_store_owner(store):
        if not store["personal"] and root.is_dir() and not os.listdir(root):
            return f"the store {root} is an empty folder: it is new, or it is not mounted"
    return None


def prepare_root(store: StoreSpec) -> None:
    """Before a folder is made in the store."""
    check_there(store)
    with as_store_owner(store):
        if _is_made_on_demand(store):
            make_folder(Path(store["root"]), 0o700 if store["personal"] else 0o755)
    # A store whose root refuses the marker can still take runs in the folders below.
    with suppress(OSError):
        mark(store)


def mark(store: StoreSpec) -> None:
    root = Path(store["root"])
    with as_store_owner(store):
        if not store["personal"] and not _is_marked(root):
            write_atomically(root / MARKER, to_json({"schema": formats.STORE_MARKER.version}))
            _remember(store)


def _is_made_on_demand(store: StoreSpec) -> bool:
    is_default = store["root"] == str(Settings().store)
    return bool(store["personal"]) or (is_default and not os.path.islink(store["root"]))


def _is_marked(root: Path) -> bool:
    if not (root / MARKER).exists():
        # NFS may remember that it was absent before another host made it.
        revalidate(root)
    return (root / MARKER).exists()


def _holds_a_run(root: Path) -> bool:
    """As a store does that was copied without its marker, or made by a release before markers."""
    return any(root.glob("*/*/*/*/summary.json")) or any(root.glob("*/*/packs/*.zip"))


def _memory_of(store: StoreSpec) -> Path | None:
    state_dir = store.get("state_dir")
    digest = zlib.crc32(os.fsencode(store["root"]))
    return Path(state_dir, f"store-{digest:08x}.json") if isinstance(state_dir, str) else None


def _is_remembered(store: StoreSpec) -> bool:
    """Yes if the disk does not say, since that writes nothing in the wrong place."""
    memory = _memory_of(store)
    if memory is None:
        return False
    with as_ourselves(), suppress(NoAnswer):
        return in_time(partial(os.path.exists, memory), _DISK_TIMEOUT_S, memory)
    return True


def _remember(store: StoreSpec) -> None:
    if memory := _memory_of(store):
        _write_memory_once(memory, store["root"])


@cache
def _write_memory_once(memory: Path, root: str) -> None:
    """Where this host has a state_dir that we may write. A hung one must not cost a run."""

    def write() -> None:
        if not os.path.exists(memory):
            write_atomically(
                memory, to_json({"schema": formats.STORE_MEMORY.version, "root": root})
            )

    with as_ourselves(), suppress(NoAnswer, OSError):
        in_time(write, _DISK_TIMEOUT_S, memory)


def _unmounted_point_above(root: Path) -> Path | None:
    wanted = set()
    with suppress(OSError):
        wanted = {mount.point for mount in proc.mounts(FSTAB)}
    for unit in MOUNT_UNITS.glob("*.mount"):
        with suppress(OSError):
            points = re.findall(r"(?m)^Where\s*=\s*(/.*\S)", os.fsdecode(unit.read_bytes()))
            wanted.update(map(Path, points))
    # An automounter holds the point whether or not it can mount anything there.
    mounted = {mount.point for mount in proc.mounts() if mount.file_system != "autofs"}
    lacking = wanted - mounted - {Path("/")}
    return min(filter(root.resolve().is_relative_to, lacking), default=None)
