"""Works out what `install slurm` would write and say, without changing anything."""

import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.config.settings import Settings
from gpu_metrics.errors import Failure
from gpu_metrics.schedulers.setup.config import CONFIG, planned_config
from gpu_metrics.schedulers.setup.files import File, Step, filled, on_node, staged
from gpu_metrics.schedulers.setup.timer import timer_files
from gpu_metrics.schedulers.setup.trust import trust_warnings
from gpu_metrics.schedulers.slurm.setup import paths
from gpu_metrics.schedulers.slurm.setup.edits import needed_edits
from gpu_metrics.schedulers.slurm.setup.plugin import SOURCE, build_plugin
from gpu_metrics.schedulers.slurm.setup.site import Site, comment_writer


class Plan(NamedTuple):
    files: list[File]
    settings: Settings
    warnings: list[str]
    edits: list[Step]


def make_plan(site: Site, root: Path, chosen: dict[str, str]) -> Plan:
    """`chosen` holds the config keys that the administrator gave as options."""
    warnings = []
    if site.conf is None:
        warnings.append(
            "No slurm.conf was found, so the edits below assume no Prolog or Epilog of your own. "
            "Give --slurm-conf to have them fitted to your site."
        )
    config, settings = _config(site, root, chosen, warnings)
    python, prefix = (on_node(root, path) for path in (Path(sys.executable), site.prefix))
    values = {
        "PYTHON": shlex.quote(str(python)),
        "SLURM_PATH": shlex.quote(f"{prefix / 'sbin'}:{prefix / 'bin'}"),
    }
    files = [
        File(hook, filled(f"hooks/{hook.name}", values), 0o755)
        for hook in (paths.PROLOG, paths.EPILOG, paths.CLOSING)
    ]
    try:
        files.append(File(paths.PLUGIN, build_plugin(site), 0o755))
        has_plugin = True
    except Failure as error:
        has_plugin = staged(root, paths.PLUGIN).exists()
        effect = "The earlier build stays" if has_plugin else "There is no --gpu-metrics flag"
        warnings.append(
            f"The SPANK plugin was not built: {error}. {effect}, and jobs are measured all the "
            f"same. Run this again later, or build it elsewhere from {SOURCE}."
        )
    # A line for a plugin that is missing would make every Slurm command complain.
    values = {"PLUGIN": str(paths.PLUGIN), "CLOSING": str(paths.CLOSING)}
    plugstack = filled("etc/plugstack.conf", values)
    if not has_plugin:
        plugstack = plugstack.replace(b"\noptional ", b"\n# optional ")
    files += [File(paths.PLUGSTACK, plugstack, 0o644), config, *timer_files(python)]
    warnings += trust_warnings(site.prefix, settings)
    return Plan(files, settings, warnings, needed_edits(site, has_plugin=has_plugin))


def _config(
    site: Site, root: Path, chosen: dict[str, str], warnings: list[str]
) -> tuple[File, Settings]:
    writer = comment_writer(site.conf, "AdminComment") if site.conf else None
    if writer and not staged(root, CONFIG).exists():
        warnings.append(f"{writer} seems to write AdminComment, so tokens go in SystemComment.")
        chosen = {**chosen, "record_field": "SystemComment"}
    config, settings = planned_config(root, chosen, warnings)
    if writer and settings.record_field == "AdminComment":
        warnings.append(f"{writer} seems to write AdminComment: set record_field: SystemComment.")
    return config, settings
