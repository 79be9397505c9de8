"""`gpu-metrics` without a subcommand."""

import os

import click

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.ticker import Ticker
from gpu_metrics.cli.common import tell
from gpu_metrics.live import snapshot
from gpu_metrics.live.environment import detect, own_uuids
from gpu_metrics.live.poller import FaultLog, GpuPoller
from gpu_metrics.report.columns import terminal_is_ascii


def print_snapshots(
    env: str, form: str, interval_s: float, device: int, quiet: bool, dry_run: bool
) -> None:
    environment = detect(env, os.environ)
    index = None if device < 0 else device
    if dry_run:
        gpus_text = "all that are visible here" if index is None else str(index)
        interval_text = f"{interval_s:g}s" if interval_s else "one sample"
        click.echo(snapshot.plan(environment, form, gpus_text, interval_text))
        return

    ticks = Ticker().ticks(interval_s) if interval_s else [None]
    poller, faults = GpuPoller(), FaultLog()
    # Once: a GPU that fails later is still the job's.
    cards = poller.read()
    uuids = None if index is not None else own_uuids(environment, os.environ, cards)
    for number, _ in enumerate(ticks):
        gpus = snapshot.chosen(poller.read() if number else cards, uuids, index)
        if not interval_s and gpus and all(gpu.fault for gpu in gpus):
            raise Failure(f"collection failed: {faults.news(gpus)[0]}")
        remarks = faults.news(gpus)
        if not gpus and not number:
            remarks.append("no GPU is visible here")
        for remark in () if quiet else remarks:
            tell(remark)
        document = snapshot.snapshot_of(environment, gpus)
        if form == "json":
            lines = [snapshot.as_json(document, one_line=bool(interval_s))]
        elif form == "csv":
            lines = snapshot.csv_rows(document)
            if not number:
                lines.insert(0, snapshot.CSV_HEADER)
        else:
            lines = [snapshot.as_table(document, ascii=terminal_is_ascii())]
            if number:
                lines.insert(0, "")
        click.echo("".join(f"{line}\n" for line in lines), nl=False)
        if form == "table" and gpus and not (number or quiet):
            # Apart from the table, which scripts for the Go tool of this name read.
            click.echo("\n".join(("", *snapshot.key_to_table(document))), err=True)
