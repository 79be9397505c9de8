"""A FUSE mount that treats root as nobody, as an NFS export with root_squash does.

Each request runs as its caller on the folder behind the mount, so the kernel's own permission
checks and ACLs apply. Usage: squashing_fs.py FOLDER MOUNT_POINT

With STALE_S set, a listing is up to that old, even after our own changes. A flock holds only among
the users of one mount, as under Lustre's localflock.
"""

import ctypes
import os
import sys
import time

import fuse

NOBODY = 65534
STAT_FIELDS = "st_mode st_nlink st_uid st_gid st_size st_atime st_mtime st_ctime"
STALE_S = float(os.environ.get("STALE_S", 0))
listings = {}
# A file that is removed while open is renamed, and goes later by its remover's right, as on NFS.
removers = {}
libc = ctypes.CDLL(None)


class Squashing(fuse.Operations):
    def __call__(self, operation, path, *arguments):
        if operation in ("init", "destroy"):
            return None
        uid, gid, _ = fuse.fuse_get_context()
        if operation == "rename" and "/.fuse_hidden" in arguments[0]:
            removers[arguments[0]] = uid, gid
        elif operation == "unlink":
            uid, gid = removers.pop(path, (uid, gid))
        libc.setfsgid(gid or NOBODY)
        libc.setfsuid(uid or NOBODY)
        return super().__call__(operation, sys.argv[1] + path, *arguments)

    chmod = staticmethod(os.chmod)
    chown = staticmethod(os.chown)
    mkdir = staticmethod(os.mkdir)
    open = staticmethod(os.open)
    readlink = staticmethod(os.readlink)
    rmdir = staticmethod(os.rmdir)
    unlink = staticmethod(os.unlink)

    def access(self, path, mode):
        if not os.access(path, mode, effective_ids=True):
            raise fuse.FuseOSError(13)

    def getattr(self, path, descriptor=None):
        status = os.lstat(path)
        return {field: getattr(status, field) for field in STAT_FIELDS.split()}

    def readdir(self, path, descriptor):
        key = path, fuse.fuse_get_context()[0]
        if time.monotonic() >= listings.get(key, (0,))[0]:
            listings[key] = time.monotonic() + STALE_S, os.listdir(path)
        return [".", "..", *listings[key][1]]

    def utimens(self, path, times):
        os.utime(path, times)

    def create(self, path, mode):
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)

    def read(self, path, size, offset, descriptor):
        return os.pread(descriptor, size, offset)

    def write(self, path, content, offset, descriptor):
        return os.pwrite(descriptor, content, offset)

    def release(self, path, descriptor):
        os.close(descriptor)

    def rename(self, old, new):
        os.rename(old, sys.argv[1] + new)

    def symlink(self, link, target):
        os.symlink(target, link)

    def setxattr(self, path, name, value, options):
        os.setxattr(path, name, value)


no_caching = {"entry_timeout": 0, "attr_timeout": 0}
fuse.FUSE(Squashing(), sys.argv[2], nothreads=True, allow_other=True, nonempty=True, **no_caching)
