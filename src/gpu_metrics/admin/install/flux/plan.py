"""Works out what `install flux` would write and say, without changing anything."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.admin.install.compiler import compile_plugin, find_compiler
from gpu_metrics.admin.install.config import planned_config
from gpu_metrics.admin.install.files import (
    Instruction,
    PlannedFile,
    filled,
    lasting,
    on_node,
    staged,
)
from gpu_metrics.admin.install.flux.site import (
    OLDEST_RELEASE,
    FluxSite,
    PluginPlaces,
    own_places,
    script_hiding,
)
from gpu_metrics.admin.install.trust import trust_warnings
from gpu_metrics.base.deployables import DEPLOYABLES
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings

SOURCE = DEPLOYABLES / "flux_plugin"


class FluxPlan(NamedTuple):
    files: list[PlannedFile]
    store_settings: Settings | None  # only with housekeeping is there a site's store
    warnings: list[str]
    instructions: list[Instruction]


def site_plan(
    site: FluxSite, root: Path, chosen: dict[str, str], *, housekeeping: bool
) -> FluxPlan:
    """`chosen` holds the config keys that the administrator gave as options."""
    places, warnings = site.places, list[str]()
    files = plugin_files(site, places, root) + _jobtap(site, places, warnings)
    spread = f"Put these files and this package ({sys.prefix}) on every node of the instance"
    instructions = [Instruction(f"{spread}. Jobs that start from then on are measured.", "")]
    if places.jobtap_plugin in (file.path for file in files):
        instructions += [
            Instruction(
                "Optional: to check the option for any client, and mark jobs that end with no "
                "summary, run as the instance's owner",
                f"flux jobtap load {places.jobtap_plugin.name}",
            ),
            Instruction(
                "To have that outlast a restart, add this entry to the `plugins` list under "
                "[job-manager] in Flux's config. Start a list only if no file there has one: a "
                "second list replaces the first, and with it perilog.so",
                f'{{load = "{places.jobtap_plugin.name}"}}',
            ),
        ]
    # The owner of a private Flux has no /etc to write, and gets the defaults.
    if root == Path("/") and os.geteuid() != 0 and not (housekeeping or chosen):
        return FluxPlan(files, None, warnings, instructions)

    config, settings = planned_config(root, chosen, warnings)
    files.append(config)
    assert places.housekeeping
    if not (housekeeping or chosen or staged(root, places.housekeeping).exists()):
        return FluxPlan(files, None, warnings, instructions)
    files.append(housekeeping_file(site, root))
    warnings += trust_warnings(site.prefix, settings)
    if older := script_hiding(staged(root, places.housekeeping)):
        instruction = f"Flux runs {on_node(root, older)} in place of housekeeping.d. Have that run"
        instructions.append(Instruction(instruction, str(places.housekeeping)))
    instructions.append(
        Instruction(
            "Flux's own housekeeping service runs our script, if it is set up. Where "
            "[job-manager.housekeeping] names a command of your own, have that run",
            str(places.housekeeping),
        )
    )
    return FluxPlan(files, settings, warnings, instructions)


def user_plan(site: FluxSite) -> FluxPlan:
    places, warnings = own_places(), list[str]()
    jobtap = _jobtap(site, places, warnings)
    exports = [
        f"export {name}={shlex.quote(str(path.parent))}${{{name}:+:${name}}}"
        for name, path in (
            ("FLUX_SHELL_RC_PATH", places.shell_plugin),
            ("FLUX_CLI_PLUGINPATH", places.cli_plugin),
        )
    ]
    instructions = [
        Instruction("Run these, and add them to your shell's profile", "\n".join(exports))
    ]
    if jobtap:
        load = shlex.join(["flux", "jobtap", "load", str(places.jobtap_plugin)])
        instructions.append(Instruction("Optional, in an instance that you own", load))
    return FluxPlan(plugin_files(site, places, Path("/")) + jobtap, None, warnings, instructions)


def plugin_files(site: FluxSite, places: PluginPlaces, root: Path) -> list[PlannedFile]:
    if site.release < OLDEST_RELEASE:
        needed, found = (".".join(map(str, pair)) for pair in (OLDEST_RELEASE, site.release))
        raise Failure(f"gpu-metrics needs flux-core {needed} or later, and this is {found}")
    paths = _paths(site, root)
    in_lua = {name: _lua_escaped(path) for name, path in paths.items()}
    in_python = {"PYTHON": json.dumps(paths["PYTHON"], ensure_ascii=False)[1:-1]}
    return [
        PlannedFile(places.shell_plugin, filled("flux_plugin/shell_plugin.lua", in_lua), 0o644),
        PlannedFile(places.cli_plugin, filled("flux_plugin/cli_plugin.py", in_python), 0o644),
    ]


def housekeeping_file(site: FluxSite, root: Path) -> PlannedFile:
    assert site.places.housekeeping
    in_shell = {name: shlex.quote(path) for name, path in _paths(site, root).items()}
    return PlannedFile(
        site.places.housekeeping, filled("flux_plugin/housekeeping.sh", in_shell), 0o755
    )


def _paths(site: FluxSite, root: Path) -> dict[str, str]:
    paths = {
        "PYTHON": Path(sys.executable),
        "SUPERVISOR": lasting(SOURCE / "supervisor.sh"),
        "FLUX_BIN": site.program.parent,
    }
    return {name: str(on_node(root, path)) for name, path in paths.items()}


def _lua_escaped(text: str) -> str:
    return "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03}"
        for byte in os.fsencode(text)
    )


def _jobtap(site: FluxSite, places: PluginPlaces, warnings: list[str]) -> list[PlannedFile]:
    include = site.prefix / "include"
    try:
        if not (include / "flux/jobtap.h").is_file():
            raise Failure(f"there is no {include}/flux/jobtap.h; install Flux's headers")
        # It links nothing: the job manager that loads it has Flux's symbols.
        arguments = [f"-I{include}", "@../spank/flags.txt", "jobtap.c", "../spank/spec.c"]
        return [
            PlannedFile(
                places.jobtap_plugin, compile_plugin(find_compiler(), SOURCE, arguments), 0o755
            )
        ]
    except Failure as error:
        warnings.append(f"The jobtap plugin was not built: {error}. Jobs are measured without it.")
        return []
