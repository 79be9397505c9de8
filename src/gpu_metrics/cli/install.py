import importlib
import os
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path

import click

from gpu_metrics.admin.install import ondemand as portal
from gpu_metrics.admin.install import timer
from gpu_metrics.admin.install.files import Instruction, install_store, write_files
from gpu_metrics.admin.install.flux import plan as flux_plan
from gpu_metrics.admin.install.flux import site as flux_site
from gpu_metrics.admin.install.policy import policy_files, policy_instructions
from gpu_metrics.admin.install.slurm.mail import OFFER, MailChoice
from gpu_metrics.admin.install.slurm.plan import SlurmPlan, make_plan
from gpu_metrics.admin.install.slurm.site import find_site
from gpu_metrics.base.errors import needing_extra
from gpu_metrics.base.text import printable
from gpu_metrics.cli.common import (
    Command,
    absolute_path,
    complete_path,
    require_root,
    root_option,
    site_options,
)
from gpu_metrics.config.settings import CONFIG_DIR
from gpu_metrics.schedulers.slurm.paths import MAIL, PLUGIN

WIDTH = 80


@click.group()
def install() -> None:
    """Set gpu-metrics up for a scheduler, or for Open OnDemand."""


def _store_options(command: Command) -> Command:
    for option in (
        click.option(
            "--dry-run", is_flag=True, help="Print what would be written, and write nothing."
        ),
        click.option(
            "--readers",
            metavar="GROUP",
            help="A Unix group whose members may read every job's figures, or 'everyone'.",
        ),
        click.option(
            "--store-user",
            metavar="USER",
            help="The account that writes the store. Give one if NFS does not let root write "
            "there.",
        ),
        click.option(
            "--store",
            metavar="DIR",
            callback=absolute_path,
            shell_complete=complete_path,
            help="The folder in which to keep every job's figures. GPU nodes and login nodes "
            "should share it.",
        ),
    ):
        command = option(command)
    return command


@install.command()
@_store_options
@click.option(
    "--mail",
    is_flag=True,
    help="Also add a GPU job's verdict and advice to the mail that Slurm sends when the job "
    "ends. This writes a wrapper around your MailProg. Give the option on each host that "
    "runs slurmctld.",
)
@click.option(
    "--mail-program",
    metavar="FILE",
    callback=absolute_path,
    shell_complete=complete_path,
    help="The program to which the wrapper passes each mail. This option implies --mail.  "
    "[default: the program that Slurm runs now]",
)
@site_options
def slurm(
    root: Path,
    slurm_prefix: Path | None,
    slurm_conf: Path | None,
    dry_run: bool,
    mail: bool,
    mail_program: Path | None,
    **config_keys: Path | str | None,
) -> None:
    """Set this host up to measure Slurm's GPU jobs.

    The command writes the hooks, which are the scripts that Slurm runs before and after each job.
    It builds the SPANK plugin that adds the --gpu-metrics flag to sbatch and srun. It also creates
    the store, which is the folder that keeps jobs' figures.

    It edits none of Slurm's files, but prints the edits that you need to make. It is safe to run
    again, and never overwrites config.yaml.
    """
    if root == Path("/") and not dry_run:
        require_root("install here; others can use --dry-run or --root DIR")
    site = find_site(root, slurm_prefix, slurm_conf)
    mail_choice = MailChoice(mail or mail_program is not None, mail_program)
    plan = make_plan(site, root, _chosen(config_keys), mail_choice)
    _print_lines(install_store(plan.settings, root, plan.warnings, dry_run=dry_run))
    _print_lines(write_files(plan.files, root, dry_run=dry_run))
    instructions = _slurm_instructions(plan)
    _print_rest(
        plan.warnings, instructions if timer.is_enabled(root) else [*instructions, timer.ENABLE]
    )
    if not instructions:
        click.echo("\nSlurm's files need no edits.")
    if not mail_choice.is_wanted and all(file.path != MAIL for file in plan.files):
        click.echo("\n" + _wrapped(OFFER, ""))


@install.command()
@click.option(
    "--user",
    "for_user",
    is_flag=True,
    help="Install the plugins for your own jobs only. This is the default if you cannot write "
    "in Flux's folders.",
)
@click.option(
    "--housekeeping",
    is_flag=True,
    help="Also copy each job's figures to the store, which is the site's shared folder for "
    "them. --store, --store-user and --readers imply this option.",
)
@_store_options
@root_option
def flux(
    for_user: bool, housekeeping: bool, root: Path, dry_run: bool, **config_keys: Path | str | None
) -> None:
    """Set this host up to measure Flux's GPU jobs.

    The command puts plugins where the `flux` on PATH looks for them. It needs no running Flux
    instance, and edits none of Flux's files. It is safe to run again, and never overwrites
    config.yaml.
    """
    chosen = _chosen(config_keys)
    if for_user and (housekeeping or chosen or root != Path("/")):
        raise click.UsageError("--user takes no other option but --dry-run.")
    if (housekeeping or chosen) and root == Path("/") and not dry_run:
        require_root("set up the site's store; others can use --dry-run or --root DIR")
    site = flux_site.find_site()
    is_for_site = housekeeping or chosen or root != Path("/") or os.access(site.conf_dir, os.W_OK)
    if is_for_site and not for_user:
        plan = flux_plan.site_plan(site, root, chosen, housekeeping=housekeeping)
    else:
        click.echo("installing for your own jobs")
        plan = flux_plan.user_plan(site)
    if plan.store_settings:
        _print_lines(install_store(plan.store_settings, root, plan.warnings, dry_run=dry_run))
    _print_lines(write_files(plan.files, root, dry_run=dry_run))
    _print_rest(plan.warnings, plan.instructions)


@install.command()
@click.option("--dry-run", is_flag=True, help="Print what would be written, and write nothing.")
@site_options
def policy(root: Path, slurm_prefix: Path | None, slurm_conf: Path | None, dry_run: bool) -> None:
    """Set this host up to warn about idle jobs and cancel them.

    Run the command on one host that is always up. It writes a systemd timer for `gpu-metrics policy
    run`, and a policy.yaml under which that only logs what it would do. It is safe to run again,
    and never overwrites policy.yaml.
    """
    if root == Path("/") and not dry_run:
        require_root("install here; others can use --dry-run or --root DIR")
    files = policy_files(find_site(root, slurm_prefix, slurm_conf), root)
    _print_lines(write_files(files, root, dry_run=dry_run))
    _print_rest([], policy_instructions(root))


@install.command()
@click.option("--dry-run", is_flag=True, help="Print what would be written, and write nothing.")
@root_option
def ondemand(root: Path, dry_run: bool) -> None:
    """Add the pages of `gpu-metrics web` to Open OnDemand.

    Run the command on the portal's host. It writes an app that runs as the user who opens it, and a
    widget for the dashboard. It is safe to run again, and never overwrites the app's manifest.yml.
    """
    if root == Path("/") and not dry_run:
        require_root("install here; others can use --dry-run or --root DIR")
    with needing_extra("web"):
        importlib.import_module("flask")
    _print_lines(write_files(portal.files(root), root, dry_run=dry_run))
    _print_rest(portal.warnings(root), portal.instructions(root))


def _chosen(config_keys: dict[str, Path | str | None]) -> dict[str, str]:
    return {key: str(value) for key, value in config_keys.items() if value is not None}


def _slurm_instructions(plan: SlurmPlan) -> list[Instruction]:
    plugin = f", {PLUGIN.parent}" if any(file.path == PLUGIN for file in plan.files) else ""
    spread = (
        f"Put {CONFIG_DIR}{plugin}, {timer.TIMER.with_suffix('.*')} and this package "
        f"({sys.prefix}) on every compute node and login node. "
        "A node that lacks the hooks will drain, even one without GPUs."
    )
    reload = "Copy the edited files to all hosts, unless Slurm is configless, and run"
    edits = [Instruction(spread, ""), *plan.edits] if plan.edits else []
    edits += plan.mail_edits
    return [*edits, Instruction(reload, "scontrol reconfigure")] if edits else []


def _print_lines(lines: Iterable[str], indent: str = "") -> None:
    for line in lines:
        click.echo(indent + printable(line))


def _print_rest(warnings: list[str], instructions: list[Instruction]) -> None:
    for warning in warnings:
        click.echo("\n" + _wrapped(f"Warning: {warning}", ""))
    if instructions:
        click.echo("\nNow, in this order:")
    for number, instruction in enumerate(instructions, 1):
        text = f"{instruction.text}:" if instruction.line else instruction.text
        click.echo("\n" + _wrapped(f"{number}. {text}", "   "))
        _print_lines(instruction.line.splitlines(), " " * 7)


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(
        printable(text),
        WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
