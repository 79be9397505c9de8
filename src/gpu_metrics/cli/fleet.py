import grp
import os
from contextlib import suppress
from pathlib import Path

import click

from gpu_metrics.base import clock, log
from gpu_metrics.base.files import atomic_file, make_folder
from gpu_metrics.base.options import option_type
from gpu_metrics.cli.common import cluster_option
from gpu_metrics.config.moment import parse_moment
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import EVERYONE
from gpu_metrics.query.fleet import survey_fleet
from gpu_metrics.query.selection import Selection
from gpu_metrics.report.fleet.page import PAGE, fleet_files
from gpu_metrics.schedulers import registry

FOLDER = click.Path(file_okay=False, writable=True, resolve_path=True, path_type=Path)
_MOMENT = option_type("time", parse_moment)


@click.command()
@click.option(
    "--since",
    type=_MOMENT,
    default="30d",
    show_default=True,
    help="Count only jobs that ended at or after this time. Give a date, such as 2026-07-01, "
    "or a time ago, such as 12h or 30d.",
)
@click.option(
    "--until",
    type=_MOMENT,
    help="Count only jobs that ended before this time, written as for --since.  [default: now]",
)
@click.option(
    "--output",
    "folder",
    metavar="DIR",
    required=True,
    type=FOLDER,
    help="The folder in which to write index.html and the CSV files. Files of the same names "
    "are replaced.",
)
@click.option(
    "--public", is_flag=True, help="Let everybody read the files, although they name users."
)
@cluster_option
def fleet(since: float, until: float | None, folder: Path, public: bool) -> None:
    """Write a web page about all GPU jobs, for managers.

    The page shows how many GPU-hours were used and unused, why and by whom, which nodes may be
    faulty, and the change from the period before. Each table is also written as a CSV file.
    `gpu-metrics demo --fleet` writes an example.
    """
    now = clock.epoch_s()
    if since < 0:
        raise click.UsageError("--since must be in 1970 or later.")
    if until is not None and since >= until:
        raise click.UsageError("--since must be before --until.")
    if since >= now:
        raise click.UsageError("--since must be in the past.")
    settings = load_settings()
    registry.use_installed()
    # Before the slow part, so that a wrong folder is told at once.
    make_folder(folder)
    selection = Selection(since=since, until=now if until is None else min(until, now))
    surveyed = survey_fleet(settings, selection)
    readers = None if surveyed.own_user else settings.readers
    write_files(folder, fleet_files(surveyed, settings), EVERYONE if public else readers)
    for gap in (*surveyed.now.gaps, *surveyed.before.gaps):
        log.warn_once(gap)


def write_files(folder: Path, files: dict[str, str], readers: str | None) -> None:
    """`readers` is as in config.yaml. It prints the page's path."""
    for name, text in files.items():
        with atomic_file(folder / name, 0o644 if readers == EVERYONE else 0o600) as file:
            if readers and readers != EVERYONE:
                # The store's owner need not be in that group, nor even know of it.
                with suppress(KeyError, PermissionError):
                    os.fchown(file.fileno(), -1, grp.getgrnam(readers).gr_gid)
                    os.fchmod(file.fileno(), 0o640)
            file.write(text.encode())
    click.echo(os.fsencode(folder / PAGE))
