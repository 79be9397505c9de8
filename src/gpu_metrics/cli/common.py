"""What several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.options import option_type
from gpu_metrics.base.text import printable
from gpu_metrics.config.duration import parse_duration_s, parse_positive_duration_s
from gpu_metrics.query.cluster import choose_cluster, is_one_cluster

Command = TypeVar("Command", bound=Callable[..., Any])

DURATION = option_type("duration", parse_duration_s)
POSITIVE_DURATION = option_type("duration", parse_positive_duration_s)
complete_path = click.Path().shell_complete


def tell(message: str) -> None:
    click.echo(f"gpu-metrics: {printable(message)}", err=True)


def cluster_option(command: Command) -> Command:
    def choose(_context: click.Context, _option: click.Option, name: str | None) -> None:
        if name is not None and not is_one_cluster(name):
            raise click.BadParameter("name one cluster")
        choose_cluster(name)

    text = (
        "Ask about another Slurm cluster that keeps its figures in the same folder.  "
        "[default: SLURM_CLUSTERS, or else this cluster]"
    )
    return click.option(
        "-M", "--cluster", metavar="NAME", help=text, callback=choose, expose_value=False
    )(command)


def require_root(action: str) -> None:
    if os.geteuid() != 0:
        raise Failure(f"only root can {action}")


def root_option(command: Command) -> Command:
    text = "Work on the node image in DIR instead of on this host."
    return click.option(
        "--root",
        metavar="DIR",
        default="/",
        help=text,
        callback=absolute_path,
        shell_complete=complete_path,
    )(command)


def site_options(command: Command) -> Command:
    for name, metavar, text in (
        (
            "--slurm-prefix",
            "DIR",
            "The folder that holds Slurm's bin and include.  [default: found from scontrol]",
        ),
        ("--slurm-conf", "FILE", "The path of slurm.conf, if it is in an unusual place."),
    ):
        command = click.option(
            name, metavar=metavar, help=text, callback=absolute_path, shell_complete=complete_path
        )(command)
    return root_option(command)


def absolute_path(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> Path | None:
    return None if text is None else Path(os.path.abspath(text))
