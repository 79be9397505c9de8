"""`collect NAME`: the options that every collector has, and its log."""

import logging
import os
import re
import sys
from functools import partial
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any, TextIO

import click

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.limited_input import read_limited
from gpu_metrics.base.text import printable
from gpu_metrics.base.ticker import Ticker
from gpu_metrics.cli.sacct_tools import sacct_backfill_server, sacct_wrapper
from gpu_metrics.collectors import loop, registry, set_aside
from gpu_metrics.collectors.api import Collector, Context
from gpu_metrics.collectors.api import log as collect_log
from gpu_metrics.collectors.outbox import Outbox, Retries
from gpu_metrics.collectors.times import DURATION, POSITIVE_DURATION
from gpu_metrics.query.cluster import choose_cluster

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_TOOLS = {"sacct_backfill_server": sacct_backfill_server, "sacct_wrapper": sacct_wrapper}
_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
_MAX_CONFIG_BYTES = 1 << 20


class Collectors(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*registry.available("collectors"), *_TOOLS})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in (*_TOOLS, "fsacct"):
            return _TOOLS.get(cmd_name, sacct_wrapper)
        if cmd_name not in registry.available("collectors"):
            return None
        try:
            return _command(cmd_name, registry.load_collector(cmd_name))
        except Failure as failure:
            return _broken(cmd_name, failure)


@click.group(cls=Collectors, subcommand_metavar="NAME [OPTIONS]")
@click.option(
    "--config",
    metavar="FILE",
    help="A TOML file of defaults, with a table for each collector, such as [gcm.scontrol].",
)
@click.pass_context
def collect(context: click.Context, config: str | None) -> None:
    """Send job summaries, or Slurm's state, to a site's own systems."""
    log.send_to(_stream_handler(sys.stderr))
    if config and (name := context.invoked_subcommand):
        context.default_map = {name: _defaults(Path(config), name, context)}


def _defaults(file: Path, name: str, context: click.Context) -> dict[str, Any]:
    content = read_limited(file, _MAX_CONFIG_BYTES, "a config")
    try:
        table: dict[str, Any] = (
            tomllib.loads(content.decode("utf-8-sig")).get("gcm", {}).get(name, {})
        )
        defaults = {key.replace("-", "_"): value for key, value in table.items()}
    except (AttributeError, RecursionError, ValueError) as error:
        raise Failure(f"{file} is not TOML with a table [gcm.{name}]: {error}") from None
    command = collect.get_command(context, name)
    if command and (unknown := defaults.keys() - {option.name for option in command.params}):
        raise Failure(f"{file}: {name} has no option {min(unknown)}")
    return defaults


def _chunk_bytes(_context: click.Context, _option: click.Parameter, text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,12})([kKMG]?)", text)
    if not found:
        raise click.BadParameter("give bytes, such as 500k or 1M, or 0 for no limit")
    return int(found[1]) * int(1000 ** " KMG".index(found[2].upper() or " "))


def _shared_options(interval_s: float | None) -> list[click.Parameter]:
    def option(*names: str, text: str, **details: Any) -> click.Option:
        return click.Option(names, help=text, show_default=True, **details)

    return [
        option(
            "--cluster",
            metavar="NAME",
            text="The cluster's name in the records.  [default: Slurm's ClusterName]",
        ),
        option(
            "--sink",
            metavar="NAME",
            default="stdout",
            text="Where the records go: stdout, file, otel, or a sink that you have added.",
        ),
        option(
            *("-o", "--sink-opts", "--sink-opt", "sink_opts"),
            metavar="KEY=VALUE",
            multiple=True,
            text="An option for the sink. Repeat this flag to give several.",
        ),
        option(
            "--interval",
            type=POSITIVE_DURATION,
            default=f"{interval_s or 1:g}s",
            hidden=not interval_s,
            text="The time from the start of one collection to the start of the next.",
        ),
        option(
            "--once",
            is_flag=True,
            hidden=not interval_s,
            text="Collect once, and exit with 1 if that fails.",
        ),
        option(
            "-n",
            "--dry-run",
            is_flag=True,
            text="Print the records instead of sending them, and note no progress.",
        ),
        option(
            "--chunk-size",
            metavar="BYTES",
            default="1M",
            callback=_chunk_bytes,
            text="The most JSON to give the sink in one write.",
        ),
        option(
            "--retries",
            type=click.IntRange(0),
            default=2,
            text="How often to repeat a failed call to Slurm or to the sink.",
        ),
        option(
            "--retry-wait",
            type=DURATION,
            default="10s",
            text="The wait before the first retry. The wait doubles with each retry.",
        ),
        option(
            "--set-aside-file",
            metavar="FILE",
            text="Where to keep the records that the receiver refuses.  "
            "[default: under ~/.local/state/gpu-metrics.collect]",
        ),
        option(
            "--ignore-refusals",
            is_flag=True,
            envvar=set_aside.IGNORE_VARIABLE,
            text="Exit with 0 although records were set aside.",
        ),
        option(
            "--log-level",
            type=click.Choice(_LEVELS, case_sensitive=False),
            default="INFO",
            text="The least severity to log. The log goes to standard error.",
        ),
        option("--log-folder", metavar="DIR", text="Keep the log in DIR/NAME.log too."),
        option("--stdout", is_flag=True, text="Log to standard output."),
        option(
            "--heterogeneous-cluster-v1",
            is_flag=True,
            text="Set each record's derived_cluster to CLUSTER.PARTITION.",
        ),
    ]


def _command(name: str, collector: Collector) -> click.Command:
    shared = _shared_options(collector.interval_s)

    def run(**own: Any) -> None:
        given = {option.name: own.pop(option.name) for option in shared if option.name}
        _set_up_log(name, given["log_level"], given["log_folder"], to_stdout=given["stdout"])
        choose_cluster()
        try:
            chosen = ("stdout", []) if given["dry_run"] else (given["sink"], [*given["sink_opts"]])
            sink = registry.open_sink(*chosen)
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        context = Context(
            interval_s=given["interval"],
            is_once=given["once"] or not collector.interval_s,
            is_dry_run=given["dry_run"],
            destination=" ".join([given["sink"], *sorted(given["sink_opts"])]),
            ticker=Ticker(),
            given_cluster=given["cluster"],
            by_partition=given["heterogeneous_cluster_v1"],
        )
        retries = Retries(given["retries"], given["retry_wait"])
        file = Path(given["set_aside_file"] or set_aside.default_file(name, context.destination))
        tell = collect_log.warning if given["ignore_refusals"] else context.report
        keep = partial(set_aside.set_aside, file, tell)
        outbox = Outbox(sink, given["chunk_size"], retries, context.ticker, keep)
        sys.exit(not loop.run(lambda: collector.collect(context, **own), context, outbox))

    options = [*collector.options, *shared]
    return click.Command(name, callback=run, params=options, help=collector.collect.__doc__)


def _broken(name: str, failure: Failure) -> click.Command:
    """So that one package's fault does not hide the list of all."""

    def fail() -> None:
        raise failure

    lenient = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, lenient, fail, help=str(failure))


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def _stream_handler(stream: TextIO) -> logging.Handler:
    handler = logging.StreamHandler(stream)
    handler.setFormatter(_OneLine("gpu-metrics: %(message)s"))
    return handler


def _set_up_log(name: str, level: str, folder: str | None, *, to_stdout: bool) -> None:
    handlers = [_stream_handler(sys.stdout if to_stdout else sys.stderr)]
    if folder:
        os.makedirs(folder, exist_ok=True)
        file = RotatingFileHandler(Path(folder, f"{name}.log"), "a", 10**7, 3, "utf-8")
        file.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s"))
        handlers.append(file)
    log.send_to(*handlers, level=level.upper())
