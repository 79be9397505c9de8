"""The gpu-metrics command: loads a subcommand on demand, and tells a failure in one line."""

import importlib
import io
import sys

import click

from gpu_metrics import __version__, heap, log
from gpu_metrics.cli.common import tell
from gpu_metrics.errors import Failure, describe

COMMANDS = ("compare", "demo", "doctor", "install", "jobs", "run", "show", "sweep", "uninstall")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"gpu_metrics.cli.{cmd_name}"), cmd_name
        )
        return command


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="gpu-metrics %(version)s")
@click.pass_context
def commands(context: click.Context) -> None:
    """What each job did with its GPUs."""
    # What a sweep meets belongs in the log with what the finishers met.
    if context.invoked_subcommand != "sweep":
        log.divert_to(tell)


def main() -> None:
    heap.collect_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        commands(prog_name="gpu-metrics")
    except (Failure, OSError) as error:
        tell(describe(error))
        sys.exit(1)
