"""Removes what `install slurm` wrote, but for config.yaml and the store."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpu_metrics.admin.install import timer
from gpu_metrics.admin.install.config import CONFIG
from gpu_metrics.admin.install.files import remove_files, staged
from gpu_metrics.admin.install.slurm.edits import includes_plugin, plugstack_file, with_included
from gpu_metrics.admin.install.slurm.mail import mail_prog, runs_wrapper, wrapped_program
from gpu_metrics.admin.install.slurm.site import SlurmSite, scripts_naming_hooks
from gpu_metrics.base.errors import Failure
from gpu_metrics.schedulers.slurm import paths
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.conf import SlurmConf
from gpu_metrics.schedulers.slurm.installed import script_text
from gpu_metrics.schedulers.slurm.node_state import hook_folders

_HOOK_KEYS = ("Prolog", "Epilog")


def uninstall(site: SlurmSite, root: Path) -> Iterator[str]:
    """Yields a line for each thing done."""
    is_live = root == Path("/")
    if site.conf:
        running = _running_config() if is_live else []
        _refuse_if_named(site.conf, running)
        _refuse_if_mail_is_wrapped(site.conf, running, root)
        _refuse_if_plugin_is_named(site.conf, root)
    elif is_live and any(hook.exists() for hook in (paths.PROLOG, paths.EPILOG, paths.MAIL)):
        raise Failure("cannot tell whether Slurm still runs the hooks; give --slurm-conf")

    for hook in hook_folders() if is_live else ():
        # No Epilog will come for them now.
        hook.close()
        yield f"stopped measuring job {hook.job_id}"
    files = (paths.PLUGSTACK, paths.PLUGIN, paths.CLOSING, paths.PROLOG, paths.EPILOG)
    timer_files = (timer.ENABLING_LINK, timer.TIMER, timer.SERVICE)
    yield from remove_files((*files, paths.DETACHED, paths.MAIL, *timer_files), root)
    with suppress(OSError):
        staged(root, paths.PLUGIN.parent).rmdir()
    yield f"kept the store, and {staged(root, CONFIG)}, which `gpu-metrics show` needs to find it"
    if site.conf and includes_plugin(plugstack_file(site.conf)):
        yield f"you can now take the line for gpu-metrics out of {plugstack_file(site.conf)}"


def _running_config() -> list[tuple[str, str]]:
    with suppress(SlurmError):
        return commands.running_config()
    return []


def _refuse_if_mail_is_wrapped(conf: SlurmConf, running: list[tuple[str, str]], root: Path) -> None:
    """Slurm does not try again to send a mail whose MailProg it cannot find."""
    program, present = wrapped_program(root), mail_prog(conf, root)
    if program is None:
        return
    if runs_wrapper(staged(root, present)):
        raise Failure(
            f"Slurm still sends its mail through our wrapper, by MailProg={present}; set MailProg "
            f"back to your own program (the wrapper hands on to {program}) and run "
            "`scontrol reconfigure` first, or mail will be lost"
        )
    if (in_force := dict(running).get("MailProg")) and runs_wrapper(Path(in_force)):
        raise Failure(
            f"the running Slurm still has MailProg={in_force}; run `scontrol reconfigure` first, "
            "or mail will be lost"
        )


def _refuse_if_plugin_is_named(conf: SlurmConf, root: Path) -> None:
    """Slurm passes over a missing include, but not over a missing plugin."""
    ours = (paths.PLUGSTACK, staged(root, paths.PLUGSTACK))
    for file in with_included(plugstack_file(conf)):
        if file not in ours and str(paths.PLUGIN) in script_text(file):
            raise Failure(
                f"{file} still names {paths.PLUGIN}; take that line out first, or Slurm's "
                "commands will complain or fail"
            )


def _refuse_if_named(conf: SlurmConf, running: list[tuple[str, str]]) -> None:
    """A Prolog or Epilog that Slurm cannot find drains the node."""
    for key in _HOOK_KEYS:
        for setting in conf.all(key):
            for script in scripts_naming_hooks(conf, key, setting.value):
                raise Failure(
                    f"Slurm still runs our hook, by {script} ({key}= in {setting.file}); "
                    "take it out and run `scontrol reconfigure` first, or nodes will drain"
                )
    for name, value in running:
        key = re.sub(r"\[\d+\]$", "", name)
        if key in _HOOK_KEYS and scripts_naming_hooks(conf, key, value):
            raise Failure(
                f"the running Slurm still has {key}={value}; run `scontrol reconfigure` first, "
                "or nodes will drain"
            )
