"""The store's folders: a cluster's, and in it one for each user."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from gpu_metrics.base import log
from gpu_metrics.base.files import make_subfolder, names_in
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.store.access import as_store_owner, grant_reading
from gpu_metrics.store.mount import StoreGone, check_there, doubt_about, prepare_root

STORE_TIMEOUT_S = 10
# In a user's folder, beside those of her jobs.
OPEN, OWED = "open", "owed"


def file_name(text: str) -> str:
    """Any text as one harmless path component."""
    escaped = re.sub(rb"^\.|[^\w.+-]", lambda byte: b"%%%02X" % byte[0][0], os.fsencode(text))
    return escaped.decode() or "%"


class UserFolder:
    def __init__(self, store: StoreSpec, cluster: str, uid: int) -> None:
        self.store = store
        self.cluster = cluster
        self.uid = uid
        self.path = Path(store["root"], file_name(cluster), str(uid))

    def is_closed(self) -> bool:
        """Whether it is there, and the caller may not look inside."""
        return os.getuid() != 0 and self.path.exists() and not os.access(self.path, os.X_OK)

    def raw_id(self, job_id: str) -> str:
        """An array task or a component is also filed, by a link, under its display id."""
        link = self.path / file_name(job_id)
        with as_store_owner(self.store), suppress(FileNotFoundError):
            # Packing may remove it at any moment.
            if link.is_symlink():
                return os.readlink(link)
        return job_id

    def prepare(self) -> None:
        """Create it if need be, and bring its ACL up to date."""
        with as_store_owner(self.store):
            prepare_cluster(self.store, self.cluster)
            is_new = not self.path.is_dir()
            make_subfolder(self.path, 0o700)
            if not grant_reading(self.path, self.uid, self.store) and is_new:
                log.warn(f"{self.path} stays closed to its user: the file system has no ACLs")


def prepare_cluster(store: StoreSpec, cluster: str) -> None:
    """The one way in for a writer, which refuses a store that is not there."""
    prepare_root(store)
    with as_store_owner(store):
        make_subfolder(Path(store["root"], file_name(cluster)))


def check_mounted(root: Path) -> None:
    """For those to whom even a store that the first write would make is missing."""
    if not root.is_dir():
        raise StoreGone(f"the store {root} is not there; is it mounted?")


def clusters_in(store: StoreSpec) -> list[str]:
    """If the store seems to have gone that is told, and a reader goes on with its other sources."""
    root = Path(store["root"])
    with as_store_owner(store):
        names = [name for name in names_in(root) if (root / name).is_dir()]
    if not names and (doubt := doubt_about(store)):
        log.warn_once(doubt)
    return [unquote(name, errors="surrogateescape") for name in names if name != "lost+found"]


def user_folders(store: StoreSpec, cluster: str) -> list[UserFolder]:
    check_there(store)
    with as_store_owner(store):
        names = names_in(Path(store["root"], file_name(cluster)))
    return [UserFolder(store, cluster, int(name)) for name in names if name.isdecimal()]
