from pathlib import Path

import click

from gpu_metrics.base.errors import Failure
from gpu_metrics.cli.common import cluster_option, tell
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.live.recording import SnapshotGroup, SnapshotGroups, add_file
from gpu_metrics.model.comparable import Comparable
from gpu_metrics.model.conform import conformed
from gpu_metrics.query.names import resolve
from gpu_metrics.query.saved_limits import NO_SUMMARY, read_saved_summary
from gpu_metrics.query.show import find_job_or_array
from gpu_metrics.report.columns import terminal_is_ascii
from gpu_metrics.report.comparison import compared, comparison_csv, with_same_fields
from gpu_metrics.report.comparison_table import side_by_side
from gpu_metrics.report.render import as_json
from gpu_metrics.report.tables import TABLE_FORMATS, Record
from gpu_metrics.schedulers import registry


@click.command()
@click.argument("names", metavar="JOB_OR_FILE...", nargs=-1, required=True)
@cluster_option
@click.option(
    "--format",
    "form",
    type=click.Choice(TABLE_FORMATS),
    default="table",
    show_default=True,
    help="The format of the table.",
)
def compare(names: tuple[str, ...], form: str) -> None:
    """Set jobs, or recordings of snapshots, side by side.

    Name each job as for `show`: by its id, as `last`, or by its summary's file or folder.
    A recording is a file of what `gpu-metrics --format json` printed. It gets a column for each
    environment and node.
    """
    settings = load_settings()
    groups: SnapshotGroups = {}
    columns: list[Record | SnapshotGroup] = []
    for name in names:
        is_file = not _is_job_number(name) and Path(name).is_file()
        new_groups = add_file(Path(name), groups, tell) if is_file else None
        if new_groups is None and len(names) < 2:
            raise click.UsageError("Name at least two jobs or files.")
        columns += [compared(_summary(name, settings))] if new_groups is None else new_groups
    records = [
        column.record() if isinstance(column, SnapshotGroup) else column for column in columns
    ]
    records = with_same_fields(records)
    if form == "table":
        click.echo(side_by_side(records, ascii=terminal_is_ascii()), nl=False)
    else:
        click.echo(as_json(records) if form == "json" else comparison_csv(records), nl=False)


def _summary(name: str, settings: Settings) -> Comparable:
    named = resolve(settings, name)
    if not isinstance(named, Path):
        found = find_job_or_array(settings, named)
        outcome = found.array or found.job
        return conformed(outcome and outcome.summary, Comparable, Path(name))
    # Unlike `show`, this takes a file that has only some of a summary's fields.
    record = read_saved_summary(named)
    if not {"job", "array"} & record.keys():
        raise Failure(f"{named} {NO_SUMMARY}")
    return conformed(record.get("array", record), Comparable, named)


def _is_job_number(name: str) -> bool:
    """Users name files after jobs, so 1838 is the job and ./1838 the file."""
    parsed = registry.parse_name(name) if name[:1].isdecimal() else None
    return parsed is not None and parsed[1].id == name
