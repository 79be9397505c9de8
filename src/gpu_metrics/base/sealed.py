"""A mount namespace in which another program can change no file but those of one folder."""

import ctypes
import errno
import os
from pathlib import Path

from gpu_metrics.base import proc
from gpu_metrics.base.libc import libc

_CLONE_NEWNS = 0x20000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_PRIVATE = 1, 0x20, 0x1000, 0x4000, 0x40000
_SYS_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE = 442, -100, 0x8000


def leave_mount_namespace() -> bool:
    """False where even root may not, as in a container without CAP_SYS_ADMIN."""
    if libc.unshare(_CLONE_NEWNS):
        return False
    _mount(None, b"/", _MS_REC | _MS_PRIVATE)
    return True


def seal(own_run: Path, sockets: list[Path]) -> None:
    """After `leave_mount_namespace`. The folder becomes /run, with only those of its sockets."""
    for socket in sockets:
        place = own_run / socket.relative_to("/run")
        place.parent.mkdir(parents=True, exist_ok=True)
        place.touch()
        # As a mount point, it can be neither removed nor replaced.
        _mount(os.fsencode(socket), os.fsencode(place), _MS_BIND)
    _mount(os.fsencode(own_run), b"/run", _MS_BIND | _MS_REC)
    # The fields of struct mount_attr, of which the first is the flags to set.
    read_only = (ctypes.c_uint64 * 4)(_MS_RDONLY)
    arguments = _AT_FDCWD, b"/", _AT_RECURSIVE, read_only, ctypes.c_size_t(ctypes.sizeof(read_only))
    if libc.syscall(_SYS_MOUNT_SETATTR, *arguments):
        remount_each_read_only()
    _mount(None, b"/run", _MS_REMOUNT | _MS_BIND)


def remount_each_read_only() -> None:
    """For kernels before 5.12. It visits each mount point, so a hung file server can hold it up."""
    for mount in proc.mounts():
        try:
            _mount(None, os.fsencode(mount.point), _MS_REMOUNT | _MS_BIND | _MS_RDONLY)
        except OSError as error:
            # Another mount covers it, or we cannot get there. Nor can the program, then.
            if error.errno not in (errno.ENOENT, errno.EINVAL, errno.EACCES, errno.ESTALE):
                raise


def _mount(source: bytes | None, point: bytes, flags: int) -> None:
    if libc.mount(source, point, None, ctypes.c_ulong(flags), None):
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), os.fsdecode(point))
