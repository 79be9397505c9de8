"""Opening GPUs by UUID, and what that imports."""

import subprocess
import sys

from gpu_metrics.devices.registry import opened_gpus


def test_each_uuid_gets_a_reader_or_a_reason():
    with opened_gpus(["SIM-unused", "SIM-absent", "other"]) as opened:
        assert list(opened.readers) == ["SIM-unused"]
        assert opened.problems == {
            "SIM-absent": "there is no such simulated GPU",
            "other": "no vendor has a GPU of this UUID",
        }


def test_asking_the_vendors_about_files_loads_no_drivers_library():
    program = (
        "import sys; from gpu_metrics.schedulers.slurm.device_files import gpus_behind; "
        "print(gpus_behind(['/dev/null'])[0]['problem'], 'pynvml' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "/dev/null is neither an NVIDIA nor an AMD GPU False\n"
