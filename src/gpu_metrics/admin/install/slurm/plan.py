"""Works out what `install slurm` would write and say, without changing anything."""

import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.admin.install.config import CONFIG, planned_config
from gpu_metrics.admin.install.files import (
    Instruction,
    PlannedFile,
    filled,
    lasting,
    on_node,
    staged,
)
from gpu_metrics.admin.install.slurm.edits import needed_edits
from gpu_metrics.admin.install.slurm.mail import MailChoice, access_warnings, plan_mail
from gpu_metrics.admin.install.slurm.plugin import SOURCE, build_plugin
from gpu_metrics.admin.install.slurm.site import SlurmSite, comment_writer
from gpu_metrics.admin.install.timer import timer_files
from gpu_metrics.admin.install.trust import is_beyond_users, trust_warnings
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings
from gpu_metrics.schedulers.slurm import paths


class SlurmPlan(NamedTuple):
    files: list[PlannedFile]
    settings: Settings
    warnings: list[str]
    edits: list[Instruction]
    mail_edits: list[Instruction]


def make_plan(
    site: SlurmSite, root: Path, chosen: dict[str, str], mail_choice: MailChoice
) -> SlurmPlan:
    """`chosen` holds the config keys that the administrator gave as options."""
    warnings = []
    if site.conf is None:
        warnings.append(
            "No slurm.conf was found, so the edits below assume no Prolog or Epilog of your own. "
            "Give --slurm-conf to have them fitted to your site."
        )
    config, settings = _config(site, root, chosen, warnings)
    python, prefix = (on_node(root, path) for path in (Path(sys.executable), site.prefix))
    slurm_path = slurm_path_of(prefix)
    variables = timer_variables(site, root, slurm_path)
    values = {
        "PYTHON": shlex.quote(str(python)),
        "SLURM_PATH": shlex.quote(slurm_path),
        "DETACHED": str(paths.DETACHED),
        "SLURM_CONF": shlex.quote(variables.get("SLURM_CONF", "")),
    }
    files = [
        PlannedFile(hook, filled(f"hooks/{hook.name}", values), 0o755)
        # The first is in place before the hooks that run it.
        for hook in (paths.DETACHED, paths.PROLOG, paths.EPILOG, paths.CLOSING)
    ]
    mail = plan_mail(site.conf, root, mail_choice, warnings)
    if mail.program:
        wrapper = filled("hooks/mail", values | {"PROGRAM": shlex.quote(str(mail.program))})
        files.append(PlannedFile(paths.MAIL, wrapper, 0o755))
    if mail.program and mail_choice.is_wanted and site.conf:
        warnings += access_warnings(site.conf, settings)
    try:
        files.append(PlannedFile(paths.PLUGIN, build_plugin(site), 0o755))
        has_plugin = True
    except Failure as error:
        has_plugin = staged(root, paths.PLUGIN).exists()
        effect = "The earlier build stays" if has_plugin else "Users do not get that flag"
        warnings.append(
            f"The SPANK plugin, which gives sbatch and srun the --gpu-metrics flag, was not built: "
            f"{error}. {effect}, and jobs are measured all the same. Run this again later, or "
            f"build it elsewhere from {lasting(SOURCE)}."
        )
    # A line for a plugin that is missing would make every Slurm command complain.
    values = {"PLUGIN": str(paths.PLUGIN), "CLOSING": str(paths.CLOSING)}
    plugstack = filled("etc/plugstack.conf", values)
    if not has_plugin:
        plugstack = plugstack.replace(b"\noptional ", b"\n# optional ")
    timer = timer_files(python, variables)
    files += [PlannedFile(paths.PLUGSTACK, plugstack, 0o644), config, *timer]
    warnings += trust_warnings(site.prefix, settings)
    edits = needed_edits(site, has_plugin=has_plugin)
    return SlurmPlan(files, settings, warnings, edits, mail.edits)


def slurm_path_of(prefix: Path) -> str:
    return f"{prefix / 'sbin'}:{prefix / 'bin'}"


def timer_variables(site: SlurmSite, root: Path, slurm_path: str) -> dict[str, str]:
    """What the hooks have: our PATH, and the SLURM_CONF that Slurm gives them."""
    variables = {"PATH": f"{slurm_path}:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
    if site.conf and site.is_conf_unusual and is_beyond_users(site.conf.file):
        variables["SLURM_CONF"] = str(on_node(root, site.conf.file))
    return variables


def _config(
    site: SlurmSite, root: Path, chosen: dict[str, str], warnings: list[str]
) -> tuple[PlannedFile, Settings]:
    writer = comment_writer(site.conf, "AdminComment") if site.conf else None
    if writer and not staged(root, CONFIG).exists():
        warnings.append(
            f"{writer} seems to write AdminComment, so each job's totals go in SystemComment."
        )
        chosen = {**chosen, "record_field": "SystemComment"}
    config, settings = planned_config(root, chosen, warnings)
    if writer and settings.record_field == "AdminComment":
        warnings.append(
            f"{writer} seems to write AdminComment, where we put each job's totals. "
            f"In {CONFIG}, set `record_field: SystemComment`."
        )
    return config, settings
