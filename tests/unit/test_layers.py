"""The shape that docs/architecture.md promises."""

import re
import subprocess
import sys

from tests.cluster import REPOSITORY

ORDER = [
    "model",
    "config",
    "devices",
    "store",
    "sampler",
    "report",
    "finish",
    "schedulers",
    "live",
    "collectors",
    "cli",
]


def test_a_package_imports_only_from_those_above_it():
    for rank, package in enumerate(ORDER):
        for file in (REPOSITORY / "src/gpu_metrics" / package).rglob("*.py"):
            imported = set(re.findall(r"(?:from|import) gpu_metrics\.(\w+)", file.read_text()))
            assert not imported & set(ORDER[rank + 1 :]), file


def test_the_sampler_holds_only_the_standard_library_and_pynvml():
    program = (
        "import sys; before = set(sys.modules); "
        "import gpu_metrics.sampler.loop, gpu_metrics.devices.amd.card; "
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = subprocess.check_output([sys.executable, "-I", "-c", program], text=True).split()
    assert set(loaded) - sys.stdlib_module_names == {"gpu_metrics", "pynvml"}
