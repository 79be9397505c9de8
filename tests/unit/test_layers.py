"""What import-linter's contracts, in pyproject.toml, cannot say of the code's shape."""

import re
import subprocess
import sys
from collections import defaultdict

from tests.cluster import REPOSITORY

PACKAGE = REPOSITORY / "src/gpu_metrics"


def test_the_sampler_holds_only_the_standard_library_and_pynvml():
    program = (
        "import sys; before = set(sys.modules); "
        "import gpu_metrics.sampler.loop; "
        "import gpu_metrics.devices.amd.card, gpu_metrics.devices.nvidia.card; "
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = subprocess.check_output([sys.executable, "-I", "-c", program], text=True).split()
    assert set(loaded) - sys.stdlib_module_names == {"gpu_metrics", "pynvml"}


def test_no_two_classes_share_a_public_name():
    files_by_name = defaultdict(list)
    for file in sorted(PACKAGE.rglob("*.py")):
        for name in re.findall(r"(?m)^class ([A-Z]\w*)", file.read_text()):
            files_by_name[name].append(str(file.relative_to(PACKAGE)))
    assert {name: files for name, files in files_by_name.items() if len(files) > 1} == {}
