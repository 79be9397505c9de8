"""What a device file stands for, whatever it is called."""

import os
import stat

from gpu_metrics.base.errors import Failure


def minors_of(files: list[str], major: int) -> list[int]:
    """Of those that belong to the driver with that major number."""
    return [minor for its_major, minor in map(device_numbers, files) if its_major == major]


def device_numbers(file: str) -> tuple[int, int]:
    status = os.stat(file)
    if not stat.S_ISCHR(status.st_mode):
        raise Failure(f"{file} is not a device file")
    return os.major(status.st_rdev), os.minor(status.st_rdev)
