"""Who writes the store, and who may read each user's folder.

One ACL on the user's folder is the only gate: all below it is readable by whoever gets in.
So a change of `readers` reaches old jobs as soon as that one ACL is set again.
"""

import errno
import os
import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from gpu_metrics.base.files import keeping_setgid, set_mode
from gpu_metrics.base.libc import libc
from gpu_metrics.model.allocation import StoreSpec

_POSIX_ACL, _NFS4_ACL = "system.posix_acl_access", "system.nfs4_acl"
_NFS4_CLASSES = {b"OWNER@", b"GROUP@", b"EVERYONE@"}


def as_store_owner(store: StoreSpec) -> AbstractContextManager[None]:
    """Let this thread of root reach files as the store's owner, whom NFS does not squash."""
    return _reaching_files_as(store["owner_uid"], store["owner_gid"])


def as_ourselves() -> AbstractContextManager[None]:
    """Undoes `as_store_owner` for a while, to reach the node's own files."""
    return _reaching_files_as(os.geteuid(), os.getegid())


@contextmanager
def _reaching_files_as(uid: int, gid: int) -> Iterator[None]:
    if os.geteuid() != 0:
        yield
        return
    previous_gid = libc.setfsgid(gid)
    previous_uid = libc.setfsuid(uid)
    try:
        yield
    finally:
        libc.setfsuid(previous_uid)
        libc.setfsgid(previous_gid)


def grant_reading(folder: Path, uid: int, store: StoreSpec) -> bool:
    """Open a folder to its user and the site's readers. False if the file system has no ACLs."""
    for attribute, acl in (
        (_POSIX_ACL, _posix_acl(uid, store)),
        (_NFS4_ACL, _nfs4_acl(uid, store)),
    ):
        try:
            if not _has_attribute(folder, attribute, acl):
                with keeping_setgid(folder):
                    os.setxattr(folder, attribute, acl)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL):
                raise
        else:
            return True
    mode = 0o755 if store["everyone_reads"] else 0o700
    if folder.stat().st_mode & 0o777 != mode:
        set_mode(folder, mode)
    return store["everyone_reads"] or uid == store["owner_uid"]


def _has_attribute(folder: Path, attribute: str, value: bytes) -> bool:
    """Setting it again would change the folder's ctime, which the index takes for news."""
    with suppress(OSError):
        return os.getxattr(folder, attribute) == value
    return False


def has_nfs4_acls(folder: Path) -> bool:
    """Its server rewords those, so `grant_reading` cannot tell that one is up to date."""
    with suppress(OSError):
        return bool(os.getxattr(folder, _NFS4_ACL))
    return False


def has_acl(folder: Path) -> bool:
    """One that names somebody. NFS version 4 shows even plain modes as an ACL."""
    with suppress(OSError):
        return bool(os.getxattr(folder, _POSIX_ACL))
    with suppress(OSError, struct.error):
        return bool(_nfs4_names(os.getxattr(folder, _NFS4_ACL)) - _NFS4_CLASSES)
    return False


def _nfs4_names(acl: bytes) -> set[bytes]:
    names, offset = set(), 4
    for _ in range(struct.unpack_from(">I", acl)[0]):
        length = struct.unpack_from(">4I", acl, offset)[3]
        names.add(acl[offset + 16 : offset + 16 + length])
        offset += 16 + length + -length % 4
    return names


def _posix_acl(uid: int, store: StoreSpec) -> bytes:
    """The layout of linux/posix_acl_xattr.h: a version, then tag, permissions and id, by tag."""
    owner, user, owning_group, group, mask, other = 1, 2, 4, 8, 16, 32
    read, no_id = 0o5, 0xFFFFFFFF
    anyone = read if store["everyone_reads"] else 0
    entries = [(owner, 0o7, no_id), (user, read, uid), (owning_group, anyone, no_id)]
    if store["reader_gid"] is not None:
        entries.append((group, read, store["reader_gid"]))
    entries += [(mask, read, no_id), (other, anyone, no_id)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)


def _nfs4_acl(uid: int, store: StoreSpec) -> bytes:
    """The XDR of RFC 7530, section 6.2.1: a count, then type, flags, mask and who."""
    allow, is_group, read, full = 0, 0x40, 0x1200A9, 0x1601FF
    entries = [(0, full, "OWNER@"), (0, read, str(uid))]
    if store["reader_gid"] is not None:
        entries.append((is_group, read, str(store["reader_gid"])))
    if store["everyone_reads"]:
        entries.append((0, read, "EVERYONE@"))
    return struct.pack(">I", len(entries)) + b"".join(
        struct.pack(">4I", allow, flags, mask, len(who)) + who.encode() + bytes(-len(who) % 4)
        for flags, mask, who in entries
    )
