"""Creating the site's store."""

import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import make_folder, make_subfolder, set_mode, write_atomically
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.store.access import as_store_owner, grant_reading
from gpu_metrics.store.mount import MARKER, check_not_lost, mark

_SOME_USER = 65533


def create_store(store: StoreSpec, owner_name: str) -> None:
    """Leaves a store that is in use as it is, and refuses one that users could write in."""
    root = Path(store["root"])
    with suppress(PermissionError):
        check_not_lost(store)
    with as_store_owner(store), suppress(PermissionError):
        make_folder(root)
    # As root, where it is not squashed. A folder that was made for us is taken over if empty.
    with suppress(PermissionError):
        make_folder(root)
        if set(os.listdir(root)) <= {MARKER}:
            is_project_space = root.stat().st_mode & stat.S_ISGID
            os.chown(root, store["owner_uid"], -1 if is_project_space else store["owner_gid"])
            set_mode(root, 0o755)
    try:
        with as_store_owner(store):
            status = root.stat()
    except (FileNotFoundError, PermissionError):
        raise Failure(
            f"{owner_name} cannot create {root}; create it for that account, or, where the file "
            "system squashes root, name another with --store-user"
        ) from None
    if status.st_uid != store["owner_uid"] or status.st_mode & 0o022:
        raise Failure(
            f"the store {root} must belong to store_user ({owner_name}), and be writable by "
            "nobody else; mend it with chown and chmod 755, or name its owner with --store-user"
        )
    # A login node may mount it read-only. The first write marks it then.
    with suppress(OSError):
        mark(store)


def can_open_to_users(store: StoreSpec) -> bool:
    with as_store_owner(store):
        trial = tempfile.mkdtemp(prefix=".acl-trial.", dir=store["root"])
        try:
            return grant_reading(Path(trial), _SOME_USER, store)
        finally:
            os.rmdir(trial)


def try_writing(store: StoreSpec, folder: Path) -> None:
    """All that a finisher does in the store, and as the same account. It leaves nothing."""
    trial = folder / f".write-trial.{os.urandom(6).hex()}"
    with as_store_owner(store):
        try:
            make_subfolder(trial, 0o700)
            grant_reading(trial, _SOME_USER, store)
            write_atomically(trial / "file", bytes(1 << 16))
        finally:
            shutil.rmtree(trial, ignore_errors=True)
