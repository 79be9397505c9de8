"""Compiles a plugin from the package's C sources."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from gpu_metrics.base.errors import Failure


def find_compiler() -> list[str]:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(compiler[0]):
        raise Failure(f"there is no C compiler ({compiler[0]}); install gcc")
    return compiler


def compile_plugin(compiler: list[str], folder: Path, arguments: list[str]) -> bytes:
    """Name the sources relative to `folder`, so that the same ones give the same bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        plugin = Path(scratch, "plugin.so")
        command = [*compiler, "-O2", "-o", str(plugin), *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if "error" in line]
            raise Failure(f"{compiler[0]} failed: {errors[0] if errors else done.returncode}")
        return plugin.read_bytes()
