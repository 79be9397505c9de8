import json
import signal
import time
from collections.abc import Callable
from pathlib import Path

import click

from gpu_metrics.base.text import printable
from gpu_metrics.base.ticker import Ticker
from gpu_metrics.cli.common import POSITIVE_DURATION, absolute_path, complete_path
from gpu_metrics.cli.screen import has_screen, window_size
from gpu_metrics.devices.meter import GpuNow
from gpu_metrics.live import bridge, meanings
from gpu_metrics.live import top as view
from gpu_metrics.live.poller import GpuPoller
from gpu_metrics.report.columns import WIDTH, terminal_is_ascii
from gpu_metrics.report.key import key_lines

Frame = tuple[list[GpuNow], int]


def _fields_help(title: str, by_field: dict[str, str]) -> str:
    """Click indents it by 2, and leaves the lines after a \\b as they are."""
    return "\n".join((title, "", "\b", *key_lines(by_field, WIDTH - 2), "", ""))


@click.command(
    epilog=_fields_help("The columns for GPUs:", meanings.OF_GPU_FIELDS)
    + _fields_help("The columns for --processes:", meanings.OF_PROCESS_FIELDS)
)
@click.option("--once", is_flag=True, help="Print the table once, and exit.")
@click.option("--processes", is_flag=True, help="List the processes on the GPUs too.")
@click.option(
    "--fields",
    metavar="A,B",
    default="",
    help="The columns to show, from the lists below. +A,-B adds column A to the usual columns, "
    "and drops column B.",
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(["columns", "json", "jsonpretty"]),
    default="columns",
    show_default=True,
    help="Print a table, JSON on one line, or indented JSON.",
)
@click.option(
    "--interval",
    "interval_s",
    default="1s",
    show_default=True,
    type=POSITIVE_DURATION,
    help="The time between readings.",
)
@click.option(
    "--from-bridge",
    is_flag=True,
    help="Take the figures from a running `gpu-metrics bridge`, not from the GPUs' driver.",
)
@click.option(
    "--pin-dir",
    metavar="DIR",
    default=str(bridge.PIN_DIR),
    show_default=True,
    callback=absolute_path,
    shell_complete=complete_path,
    help="The folder in which the bridge keeps its figures.",
)
def top(
    once: bool,
    processes: bool,
    fields: str,
    output: str,
    interval_s: float,
    from_bridge: bool,
    pin_dir: Path,
) -> None:
    """Watch this machine's GPUs, and who is on them."""
    known = view.PROCESS_FIELDS if processes else view.GPU_FIELDS
    usual = view.PROCESS_COLUMNS if processes else view.GPU_COLUMNS
    try:
        picked = view.pick_fields(fields, known, usual if output == "columns" else known)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="'--fields'") from None

    ticker = Ticker()
    poller = None if from_bridge else GpuPoller(with_processes=True)

    def read() -> Frame:
        return (poller.read(), time.time_ns()) if poller else bridge.read(pin_dir)

    def lines(frame: Frame, width: int | None) -> list[str]:
        return _lines(frame, picked, width, with_processes=processes)

    key = _key(picked, with_processes=processes)
    if output == "columns" and not once and has_screen():
        _fill_screen(ticker, interval_s, read, lines, key)
        return
    for number, _ in enumerate([None] if once else ticker.ticks(interval_s)):
        if output == "columns":
            gap = "\n" if number else ""
            click.echo(gap + "\n".join(lines(read(), None)))
            if not number and key:
                # Apart from the table, which programs may read.
                click.echo("\n".join(("", *key_lines(key))), err=True)
            continue
        rows = (view.process_rows if processes else view.gpu_rows)(*read())
        rows = [{field: row[field] for field in picked} for row in rows]
        click.echo(json.dumps(rows, indent=2 if output == "jsonpretty" else None))


def _lines(
    frame: Frame, fields: list[str], width: int | None, *, with_processes: bool
) -> list[str]:
    ascii = terminal_is_ascii()
    gpu_fields = list(view.GPU_COLUMNS) if with_processes else fields
    lines = view.table(view.gpu_rows(*frame), gpu_fields, width, ascii=ascii)
    lines += [
        f"GPU {gpu.identity.card_index}: {printable(gpu.fault)}" for gpu in frame[0] if gpu.fault
    ]
    if with_processes:
        lines += ["", *view.table(view.process_rows(*frame), fields, width, ascii=ascii)]
    return lines


def _key(fields: list[str], *, with_processes: bool) -> dict[str, str]:
    if not with_processes:
        return meanings.of_headings(fields, meanings.OF_GPU_FIELDS)
    of_gpus = meanings.of_headings(list(view.GPU_COLUMNS), meanings.OF_GPU_FIELDS)
    return of_gpus | meanings.of_headings(fields, meanings.OF_PROCESS_FIELDS)


def _fill_screen(
    ticker: Ticker,
    interval_s: float,
    read: Callable[[], Frame],
    lines: Callable[[Frame, int | None], list[str]],
    key: dict[str, str],
) -> None:
    from rich.console import Console
    from rich.control import Control
    from rich.text import Text

    console = Console(force_terminal=True)
    ticker.tick_on(signal.SIGWINCH)
    frame, read_s = read(), time.monotonic()
    with console.screen() as screen:
        for _ in ticker.ticks(interval_s):
            # A window being dragged redraws many times a second.
            if time.monotonic() - read_s > interval_s / 2:
                frame, read_s = read(), time.monotonic()
            console.size = width, height = window_size()
            shown = lines(frame, width)
            if len(shown) > height:
                shown[height - 1 :] = [f"No room for {len(shown) - height + 1} more lines"]
            with_key = [*shown, "", *key_lines(key, max(width, WIDTH))]
            if len(with_key) <= height and width >= WIDTH:
                shown = with_key
            console.control(Control.home())
            screen.update(Text("\n".join(shown), no_wrap=True, overflow="crop"))
