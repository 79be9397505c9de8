"""Compiles the SPANK plugin against the site's Slurm."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from gpu_metrics.deployables import DEPLOYABLES
from gpu_metrics.errors import Failure
from gpu_metrics.schedulers.slurm.setup.site import Site

SOURCE = DEPLOYABLES / "spank"


def build_plugin(site: Site) -> bytes:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(compiler[0]):
        raise Failure(f"there is no C compiler ({compiler[0]}); install gcc")
    include = site.prefix / "include"
    if not (include / "slurm/spank.h").is_file():
        raise Failure(
            f"there is no {include}/slurm/spank.h; install libslurm-dev or slurm-devel, "
            "or give --slurm-prefix"
        )
    headers = _release_of_headers(include)
    if site.release and headers and headers != site.release:
        raise Failure(
            f"the headers in {include} are of Slurm {headers[0]}.{headers[1]:02}, but its "
            f"programs are of {site.release[0]}.{site.release[1]:02}"
        )
    with tempfile.TemporaryDirectory() as folder:
        plugin = Path(folder, "plugin.so")
        # Relative names, so that the same sources give the same bytes.
        sources = sorted(file.name for file in SOURCE.glob("*.c"))
        command = [*compiler, "-O2", f"-I{include}", "@flags.txt", "-o", str(plugin), *sources]
        done = subprocess.run(command, cwd=SOURCE, capture_output=True, text=True, errors="replace")
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if "error" in line]
            raise Failure(f"{compiler[0]} failed: {errors[0] if errors else done.returncode}")
        return plugin.read_bytes()


def _release_of_headers(include: Path) -> tuple[int, int] | None:
    header = include / "slurm/slurm_version.h"
    text = header.read_text() if header.is_file() else ""
    found = re.search(r"#define SLURM_VERSION_NUMBER 0x(\w\w)(\w\w)", text)
    return (int(found[1], 16), int(found[2], 16)) if found else None
