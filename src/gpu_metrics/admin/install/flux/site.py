"""Where the `flux` on PATH looks for plugins, and where a user's own go."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.admin.install.files import staged
from gpu_metrics.base.errors import Failure

# The first with the shell.finish callback.
OLDEST_RELEASE = (0, 83)
JOBTAP_NAME = "gpu-metrics.so"


class PluginPlaces(NamedTuple):
    shell_plugin: Path
    cli_plugin: Path
    jobtap_plugin: Path
    housekeeping: Path | None  # a user has none

    def installed(self, root: Path = Path("/")) -> list[Path]:
        return [path for path in self if path and staged(root, path).exists()]


class FluxSite(NamedTuple):
    program: Path
    release: tuple[int, int]
    conf_dir: Path
    places: PluginPlaces

    @property
    def prefix(self) -> Path:
        return self.program.parent.parent


def flux_output(*words: str) -> str:
    environ = dict(os.environ)
    if words == ("version",):
        # It would ask that instance too, and fail if it has gone.
        environ.pop("FLUX_URI", None)
    try:
        done = subprocess.run(
            ["flux", *words],
            env=environ,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=30,
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"`flux {' '.join(words)}` did not answer") from None
    if done.returncode:
        raise Failure(f"`flux {' '.join(words)}` failed: {' '.join(done.stderr.split())}")
    return done.stdout.strip()


def find_site() -> FluxSite:
    """It needs no running instance."""
    program = shutil.which("flux")
    if not program:
        raise Failure("there is no `flux` on PATH")
    found = re.search(r"commands:\s*(\d+)\.(\d+)", flux_output("version"))
    if not found:
        raise Failure(f"{program} is not Flux, the resource manager")
    conf_dir, initrc, jobtap_dir = (
        Path(flux_output("config", "builtin", name))
        for name in ("confdir", "shell_initrc", "jobtap_pluginpath")
    )
    places = PluginPlaces(
        shell_plugin=initrc.parent / "lua.d/gpu-metrics.lua",
        cli_plugin=conf_dir / "cli/plugins/gpu_metrics_option.py",
        jobtap_plugin=jobtap_dir / JOBTAP_NAME,
        housekeeping=conf_dir / "system/housekeeping.d/gpu-metrics",
    )
    return FluxSite(Path(program).resolve(), (int(found[1]), int(found[2])), conf_dir, places)


def own_places() -> PluginPlaces:
    data_home = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    folder = Path(os.path.abspath(data_home), "gpu-metrics/flux")
    return PluginPlaces(
        shell_plugin=folder / "shell/gpu-metrics.lua",
        cli_plugin=folder / "cli/gpu_metrics_option.py",
        jobtap_plugin=folder / JOBTAP_NAME,
        housekeeping=None,
    )


def script_hiding(housekeeping: Path) -> Path | None:
    """Flux skips housekeeping.d where the older single script is there, unless that runs ours."""
    older = housekeeping.parent.with_suffix("")
    if not (older.is_file() and older.stat().st_mode & 0o111):
        return None
    with suppress(OSError):
        if re.search(rb"(?m)^[^#\n]*housekeeping\.d", older.read_bytes()):
            return None
    return older
