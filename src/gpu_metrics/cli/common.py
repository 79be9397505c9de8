"""What several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from gpu_metrics.config.duration import parse_positive_duration_s
from gpu_metrics.errors import Failure
from gpu_metrics.text import printable

Command = TypeVar("Command", bound=Callable[..., Any])


def tell(message: str) -> None:
    click.echo(f"gpu-metrics: {printable(message)}", err=True)


def parsed_by(parse: Callable[[str], float]) -> Callable[..., float | None]:
    """A click callback, for a parser whose ValueError says what is allowed."""

    def callback(_context: click.Context, _option: click.Option, text: str | None) -> float | None:
        try:
            return None if text is None else parse(text)
        except ValueError as error:
            raise click.BadParameter(f"give {error}") from None

    return callback


# Keywords for click.option.
positive_duration: dict[str, Any] = {
    "metavar": "DURATION",
    "callback": parsed_by(parse_positive_duration_s),
}


def require_root(action: str) -> None:
    if os.geteuid() != 0:
        raise Failure(f"only root can {action}")


def root_option(command: Command) -> Command:
    text = "Work on a node image in DIR, not on this host."
    return click.option("--root", metavar="DIR", default="/", help=text, callback=absolute_path)(
        command
    )


def site_options(command: Command) -> Command:
    for name, metavar, text in (
        ("--slurm-prefix", "DIR", "Slurm's prefix.  [default: that of scontrol on PATH]"),
        ("--slurm-conf", "FILE", "The site's slurm.conf, if it is in no usual place."),
    ):
        command = click.option(name, metavar=metavar, help=text, callback=absolute_path)(command)
    return root_option(command)


def absolute_path(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> Path | None:
    return None if text is None else Path(os.path.abspath(text))
