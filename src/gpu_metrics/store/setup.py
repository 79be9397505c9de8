"""Creating the site's store."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from gpu_metrics.errors import Failure
from gpu_metrics.files import make_folder
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.store.access import as_store_owner, grant_reading

_SOME_USER = 65533


def create_store(store: StoreSpec, owner_name: str) -> None:
    """Leaves a store that is in use as it is, and refuses one that users could write in."""
    root = Path(store["root"])
    with as_store_owner(store), suppress(PermissionError):
        make_folder(root)
    # As root, where it is not squashed. A folder that was made for us is taken over if empty.
    with suppress(PermissionError):
        make_folder(root)
        if not os.listdir(root):
            os.chown(root, store["owner_uid"], store["owner_gid"])
            root.chmod(0o755)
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


def can_open_to_users(store: StoreSpec) -> bool:
    with as_store_owner(store):
        trial = tempfile.mkdtemp(prefix=".acl-trial.", dir=store["root"])
        try:
            return grant_reading(Path(trial), _SOME_USER, store)
        finally:
            os.rmdir(trial)
