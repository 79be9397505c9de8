"""The store's folders: a cluster's, and in it one for each user."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import make_folder, names_in
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.store.access import as_store_owner, grant_reading

STORE_TIMEOUT_S = 10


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
        with as_store_owner(self.store):
            return os.readlink(link) if link.is_symlink() else job_id

    def prepare(self) -> None:
        """Create it if need be, and bring its ACL up to date."""
        with as_store_owner(self.store):
            if self.store["personal"]:
                make_folder(Path(self.store["root"]), 0o700)
            elif self.store["root"] == str(Settings().store):
                # No site mounts a file system without making the folder to mount it on.
                make_folder(Path(self.store["root"]))
            is_new = not self.path.is_dir()
            if is_new and not self.store["personal"]:
                check_mounted(Path(self.store["root"]))
            make_folder(self.path, 0o700)
            if not grant_reading(self.path, self.uid, self.store) and is_new:
                log.warn(f"{self.path} stays closed to its user: the file system has no ACLs")


def check_mounted(root: Path) -> None:
    """On a node that lost its mount, parts would go where nobody finds them."""
    if not root.is_dir():
        raise Failure(f"the store {root} is not there; is it mounted?")
    # An empty folder may be a new store, or the bare mount point.
    if not names_in(root):
        for point in _mount_points("/etc/fstab") - _mount_points("/proc/self/mounts") - {Path("/")}:
            if root.resolve().is_relative_to(point):
                raise Failure(f"the store {root} is not there: {point} is not mounted")


def _mount_points(table: str) -> set[Path]:
    with suppress(FileNotFoundError):
        text = os.fsdecode(Path(table).read_bytes())
        points = re.findall(r"(?m)^[ \t]*[^#\s]\S*[ \t]+(/\S*)", text)
        return {Path(point.replace("\\040", " ")) for point in points}
    return set()


def is_flux_instance(cluster: str) -> bool:
    """Any other name is a Slurm cluster's or, in a personal store, a host's."""
    return bool(re.fullmatch(r"flux-.+-[0-9a-f]{8}", cluster))


def clusters_in(store: StoreSpec) -> list[str]:
    root = Path(store["root"])
    with as_store_owner(store):
        names = [name for name in names_in(root) if (root / name).is_dir()]
    return [unquote(name, errors="surrogateescape") for name in names if name != "lost+found"]


def user_folders(store: StoreSpec, cluster: str) -> list[UserFolder]:
    with as_store_owner(store):
        names = names_in(Path(store["root"], file_name(cluster)))
    return [UserFolder(store, cluster, int(name)) for name in names if name.isdecimal()]
