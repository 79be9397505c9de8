"""Removes what `install flux` wrote, but for config.yaml and the stores."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpu_metrics.admin.install.files import remove_files, staged
from gpu_metrics.admin.install.flux.site import JOBTAP_NAME, FluxSite, flux_output, own_places
from gpu_metrics.base.errors import Failure


def uninstall_site(site: FluxSite, root: Path) -> Iterator[str]:
    """Yields a line for each thing done. Running jobs keep the plugin that they loaded."""
    _refuse_if_named(site, root)
    yield from remove_files(site.places.installed(root), root)
    with suppress(Failure):
        if root == Path("/") and JOBTAP_NAME in flux_output("jobtap", "list").split():
            yield f"to unload the jobtap plugin now, run: flux jobtap remove {JOBTAP_NAME}"


def uninstall_own() -> Iterator[str]:
    places = own_places()
    yield from remove_files(places.installed(), Path("/"))
    for path in (places.shell_plugin, places.cli_plugin):
        with suppress(OSError):
            path.parent.rmdir()
    with suppress(OSError):
        places.jobtap_plugin.parent.rmdir()
    yield "you can now take FLUX_SHELL_RC_PATH and FLUX_CLI_PLUGINPATH out of your profile"


def _refuse_if_named(site: FluxSite, root: Path) -> None:
    """Flux does not start without a plugin that it is to load, and drains without a script."""
    for file in sorted(staged(root, site.conf_dir / "system/conf.d").glob("*.toml")):
        text = re.sub(r"(?m)#.*", "", os.fsdecode(file.read_bytes()))
        for name in (JOBTAP_NAME, str(site.places.housekeeping)):
            if name in text:
                raise Failure(f"{file} still names {name}; take it out first, or Flux will fail")
