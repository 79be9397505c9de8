from pathlib import Path

import click

from gpu_metrics.base.errors import Failure
from gpu_metrics.cli.common import cluster_option, tell
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.live.recording import SnapshotGroup, SnapshotGroups, add_file
from gpu_metrics.model.comparable import Comparable
from gpu_metrics.model.conform import conformed
from gpu_metrics.model.older_summary import read_summary
from gpu_metrics.query.show import find_job_or_array
from gpu_metrics.report.columns import terminal_is_ascii
from gpu_metrics.report.comparison import compared, side_by_side
from gpu_metrics.report.render import as_json
from gpu_metrics.report.tables import TABLE_FORMATS, Record, as_csv
from gpu_metrics.schedulers import registry


@click.command()
@click.argument("names", metavar="JOB_OR_FILE...", nargs=-1, required=True)
@cluster_option
@click.option(
    "--format", "form", type=click.Choice(TABLE_FORMATS), default="table", show_default=True
)
def compare(names: tuple[str, ...], form: str) -> None:
    """Set jobs, or recordings of snapshots, side by side.

    Name each job as for `show`, or give its summary: a JSON file, or the folder of `run --output`.
    What `gpu-metrics --format json` printed makes a column for each environment and node.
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
    fields = list(dict.fromkeys(field for record in records for field in record))
    records = [{field: record.get(field) for field in fields} for record in records]
    if form == "table":
        click.echo(side_by_side(records, ascii=terminal_is_ascii()), nl=False)
    else:
        click.echo(as_json(records) if form == "json" else as_csv(records, fields), nl=False)


def _summary(name: str, settings: Settings) -> Comparable:
    path = Path(name)
    if _is_job_number(name) or not (path.exists() or _looks_like_path(name)):
        found = find_job_or_array(settings, name)
        outcome = found.array or found.job
        return conformed(outcome and outcome.summary, Comparable, path)
    file = path / "summary.json" if path.is_dir() else path
    if file.suffix in (".txt", ".html", ".md", ".csv"):
        raise Failure(f"{file} is a report: give the job's .json file")
    record = read_summary(file, fault="is not a job's summary")
    if not {"job", "array"} & record.keys():
        raise Failure(f"{file} is not a job's summary")
    return conformed(record.get("array", record), Comparable, file)


def _is_job_number(name: str) -> bool:
    """Users name folders after jobs, so 1838 is the job and ./1838 the folder."""
    parsed = registry.parse_name(name) if name[:1].isdecimal() else None
    return parsed is not None and parsed[1].id == name


def _looks_like_path(name: str) -> bool:
    """A job's name may have a slash too, after its cluster."""
    return name.endswith(".json") or ("/" in name and not registry.parse_name(name))
