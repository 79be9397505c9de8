"""Compiles the SPANK plugin against the site's Slurm."""

import re
from pathlib import Path

from gpu_metrics.admin.install.compiler import compile_plugin, find_compiler
from gpu_metrics.admin.install.slurm.site import SlurmSite
from gpu_metrics.base.deployables import DEPLOYABLES
from gpu_metrics.base.errors import Failure

SOURCE = DEPLOYABLES / "spank"


def build_plugin(site: SlurmSite) -> bytes:
    compiler = find_compiler()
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
    sources = sorted(file.name for file in SOURCE.glob("*.c"))
    return compile_plugin(compiler, SOURCE, [f"-I{include}", "@flags.txt", *sources])


def _release_of_headers(include: Path) -> tuple[int, int] | None:
    header = include / "slurm/slurm_version.h"
    text = header.read_text() if header.is_file() else ""
    found = re.search(r"#define SLURM_VERSION_NUMBER 0x(\w\w)(\w\w)", text)
    return (int(found[1], 16), int(found[2], 16)) if found else None
