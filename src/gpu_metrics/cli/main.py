"""The gpu-metrics command: loads a subcommand on demand, and tells a failure in one line."""

import importlib
import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from click.core import ParameterSource

from gpu_metrics import __version__
from gpu_metrics.base import heap, log
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.options import option_type
from gpu_metrics.cli.common import tell
from gpu_metrics.config.duration import parse_duration_s
from gpu_metrics.schedulers import registry

COMMANDS = (
    "bridge",
    "collect",
    "compare",
    "demo",
    "digest",
    "doctor",
    "exporter",
    "fleet",
    "install",
    "jobs",
    "keep",
    "mark",
    "nodes",
    "policy",
    "run",
    "show",
    "sweep",
    "top",
    "uninstall",
    "unpack",
    "web",
)
_ENVIRONMENTS = ("auto", "k8s", "kubernetes", *reversed(registry.PACKAGES))
_GO_FLAG = re.compile("--?(format|interval|device|env|quiet|dry-run|version|help)(=.*)?")
_GO_SWITCH = re.compile("(--quiet|--dry-run|--version)=(?:(1|t|true)|0|f|false)", re.IGNORECASE)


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

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _usage_told(ctx):
            return super().parse_args(ctx, _from_go(args))

    def invoke(self, ctx: click.Context) -> Any:
        with _usage_told(ctx):
            return super().invoke(ctx)


def _from_go(words: list[str]) -> list[str]:
    """Scripts for the Go tool of this name may say -format, -quiet=true or version."""
    if words == ["version"]:
        return ["--version"]
    ours: list[str] = []
    for number, word in enumerate(words):
        if word in COMMANDS:
            return ours + words[number:]
        word = f"--{word.lstrip('-')}" if _GO_FLAG.fullmatch(word) else word
        switch = _GO_SWITCH.fullmatch(word)
        if not switch:
            ours.append(word)
        elif switch[2]:
            ours.append(switch[1])
    return ours


@contextmanager
def _usage_told(context: click.Context) -> Iterator[None]:
    try:
        yield
    except click.UsageError as error:
        # Its subclass for a group without arguments shows the help.
        if type(error).show is not click.UsageError.show:
            raise
        tell(re.sub(r"\s*\n\s*", " ", error.format_message()))
        context.exit(error.exit_code)


def _interval_s(text: str) -> float:
    """As in the Go tool of this name, a negative one means one sample."""
    interval_s = parse_duration_s(text.removeprefix("-"))
    return 0 if text.startswith("-") else interval_s


@click.group(
    cls=Commands,
    invoke_without_command=True,
    subcommand_metavar="[COMMAND [ARGS]...]",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option(
    "--env",
    type=click.Choice(_ENVIRONMENTS),
    default="auto",
    show_default=True,
    help="Choose whose GPUs to show: those of this Slurm or Flux job, of this Kubernetes pod, "
    "or of the whole machine (standalone).",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    show_default=True,
    help="The format of the output.",
)
@click.option(
    "--interval",
    "interval_s",
    default="0",
    type=option_type("duration", _interval_s),
    help="Print the figures again at this interval, such as 5s, until you stop the command.",
)
@click.option(
    "--device",
    metavar="N",
    type=int,
    default=-1,
    help="Show only GPU N, as nvidia-smi numbers it, even if it does not belong to the job.",
)
@click.option("--quiet", is_flag=True, help="Print no remarks on standard error.")
@click.option(
    "--dry-run",
    is_flag=True,
    help="Say what would be read, without reading it. This needs no GPU driver.",
)
@click.version_option(__version__, message="gpu-metrics %(version)s")
@click.pass_context
def commands(context: click.Context, /, **options: Any) -> None:
    """Measure what each job does with its GPUs, and report on it.

    Without a command, gpu-metrics prints the present figures of the GPUs of this job, pod or
    machine. To read a job's report, use `gpu-metrics show JOB`. To see a report on simulated GPUs,
    use `gpu-metrics demo`.
    """
    command = context.invoked_subcommand
    # What a sweep meets belongs in the log with what the finishers met.
    if command != "sweep":
        log.divert_to(tell)
    if command is None:
        from gpu_metrics.cli.snapshot import print_snapshots

        print_snapshots(**options)
    elif any(context.get_parameter_source(name) != ParameterSource.DEFAULT for name in options):
        raise click.UsageError(f"Put the options of `{command}` after it.")


def main() -> None:
    heap.collect_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        commands(prog_name="gpu-metrics")
    except (Failure, OSError) as error:
        tell(describe(error))
        sys.exit(1)
