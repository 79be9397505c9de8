import subprocess
import time

import pytest

from tests.amd.conftest import mount_namespace, mountable  # noqa: F401
from tests.amd.sysfs import Load
from tests.conftest import GPU_METRICS


@pytest.fixture
def busy(gpus):
    """NVML's GPUs 0 to 3 are minors 2, 3, 0 and 1, and have long run at 40, 50, 20 and 30%."""
    for minor in gpus.cards:
        gpus.set_load(minor, 20 + 10 * minor, 0.001, 1000 * (minor + 1), start=time.time() - 60)
    return gpus


@pytest.fixture
def amd(mountable):  # noqa: F811
    """An MI210 at 30%, and an MI300 in two partitions at 60% and 10%.

    The tree stands still, so a reading is the same whenever it is taken.
    """
    mi210 = mountable.add_mi210(Load(30))
    mi300 = mountable.add_mi300([Load(60), Load(10)])
    mi210.files = {
        "serial_number": "692231000131",
        "pcie_replay_count": 4,
        "vcn_busy_percent": 12,
        "ras/umc_err_count": "ue: 1\nce: 5",
        "ras/gfx_err_count": "ue: 0\nce: 2\nde: 9",
        f"{mi210.hwmon}/pwm1": 102,
    }
    mi300.fields = {"xgmi_read": (2**64 - 1, 100, 200, 0, 0, 0, 0, 0), "xgmi_write": (5,) * 8}
    mountable.refresh(0)
    return mountable


@pytest.fixture
def start(environ, tmp_path):
    """Starts a command that goes on running, and kills it after the test."""
    processes = []

    def start_command(*arguments, prefix=(), program=GPU_METRICS, **variables):
        process = subprocess.Popen(
            [*prefix, program, *map(str, arguments)],
            env=environ | variables,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        processes.append(process)
        return process

    yield start_command
    for process in processes:
        process.kill()
        process.communicate()
