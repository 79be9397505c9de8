"""The sampler as a process: as small as it can start, and gone as soon as it is done."""

import gc
import importlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from gpu_metrics.base import log


def main(folder: str) -> NoReturn:
    _import_pynvml_lightly()
    from gpu_metrics.sampler.control import Control
    from gpu_metrics.sampler.folder import SamplerFolder
    from gpu_metrics.sampler.loop import sample

    # So that no collection goes through all that code again.
    gc.freeze()
    with log.failure_logged(f"the sampler of {folder} stopped"):
        sample(SamplerFolder(Path(folder)), Control())
    # The Epilog is waiting, and nothing is left for Python to tidy.
    os._exit(0)


def _import_pynvml_lightly() -> None:
    """It imports find_library and never calls it. That brings in 2 MiB of other modules."""

    def find_library(name: str) -> object:
        return importlib.import_module("ctypes.util").find_library(name)

    placeholder = sys.modules["ctypes.util"] = ModuleType("ctypes.util")
    vars(placeholder)["find_library"] = find_library
    try:
        importlib.import_module("pynvml")
    finally:
        del sys.modules["ctypes.util"]
