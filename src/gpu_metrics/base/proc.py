"""What tells this host's processes from those of any other host, or of an earlier boot."""

import os
from pathlib import Path


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def pid_space() -> str:
    """Two processes that give the same answer mean the same by a pid."""
    return f"{boot_id()} {os.readlink('/proc/self/ns/pid')}"
