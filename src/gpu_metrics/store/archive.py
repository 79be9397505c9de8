"""Finished runs: the parts in one compressed file, summary.json and report.txt."""

import gzip
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gpu_metrics.errors import Failure, failure_told
from gpu_metrics.files import (
    SCHEMA,
    from_json,
    link_atomically,
    make_folder,
    names_in,
    read_json,
    remove_drafts,
    to_json,
    write_atomically,
)
from gpu_metrics.model.conform import conformed, conformed_part, conformed_summary
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobFacts, JobSummary, from_rfc3339
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.layout import UserFolder, file_name


class ArchivedRun(NamedTuple):
    user: UserFolder
    path: Path
    summary: JobSummary

    def sources(self) -> tuple[list[NodePart], JobFacts]:
        """All that the summary was made from."""
        parts, facts = self.newest_sources()
        if sum(len(part["gpus"]) for part in parts) != len(self.summary["gpus"]):
            file = self.path / "parts.json.gz"
            raise Failure(f"{file} is damaged: its GPUs are not those of summary.json")
        return parts, facts

    def newest_sources(self) -> tuple[list[NodePart], JobFacts]:
        """They are ahead of the summary if a merger was killed between the two files."""
        file = self.path / "parts.json.gz"
        with as_store_owner(self.user.store):
            compressed = file.read_bytes()
        try:
            bundle = from_json(gzip.decompress(compressed), file)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Failure(f"{file} is damaged: {error}") from error
        parts = [conformed_part(part, file) for part in bundle.get("parts") or [None]]
        facts: Any = conformed(bundle.get("facts"), JobFacts, file)
        return parts, JobFacts(*map(facts.get, JobFacts._fields))


def archived_runs(user: UserFolder, job_id: str) -> list[ArchivedRun]:
    """Every run under a raw or display id, also of earlier jobs that had the id."""
    folder = user.path / file_name(job_id)
    with as_store_owner(user.store):
        runs = [read_run(user, folder / name) for name in names_in(folder)]
    return [
        run
        for run in runs
        if run and job_id in (run.summary["job"]["id"], run.summary["job"]["display_id"])
    ]


def runs_stored_since(
    user: UserFolder, since: float, on_damage: Callable[[str], None]
) -> Iterator[ArchivedRun]:
    """A job's folder is touched when a run is put in it, so older ones need not be opened."""

    def is_wanted(entry: os.DirEntry[str]) -> bool:
        return entry.is_dir(follow_symlinks=False) and entry.stat().st_mtime >= since

    return _runs_where(user, is_wanted, on_damage)


def runs_of_array(
    user: UserFolder, array_id: str, on_damage: Callable[[str], None]
) -> Iterator[ArchivedRun]:
    runs = _runs_where(user, lambda entry: entry.name.startswith(f"{array_id}_"), on_damage)
    return (run for run in runs if run.summary["job"]["array_id"] == array_id)


def _runs_where(
    user: UserFolder,
    is_wanted: Callable[[os.DirEntry[str]], bool],
    on_damage: Callable[[str], None],
) -> Iterator[ArchivedRun]:
    folders = []
    with as_store_owner(user.store), suppress(FileNotFoundError), os.scandir(user.path) as entries:
        for entry in entries:
            with failure_told(on_damage), suppress(FileNotFoundError):
                if entry.name != "open" and is_wanted(entry):
                    folders += [Path(entry.path, name) for name in names_in(Path(entry.path))]
    for folder in folders:
        run = None
        with failure_told(on_damage), as_store_owner(user.store):
            run = read_run(user, folder)
        if run:
            yield run


def read_run(user: UserFolder, folder: Path) -> ArchivedRun | None:
    file = folder / "summary.json"
    try:
        return ArchivedRun(user, folder, conformed_summary(read_json(file), file))
    except (FileNotFoundError, NotADirectoryError):
        return None


def archived_run_of(user: UserFolder, part: NodePart, submit: float | None) -> ArchivedRun | None:
    """The run that a part belongs to, if that has been merged before."""
    for run in archived_runs(user, part["job"]["id"]):
        job = run.summary["job"]
        if job["restart"] != part["job"]["restart"]:
            continue
        if submit and job["submit"]:
            if from_rfc3339(job["submit"]) == submit:
                return run
        elif from_rfc3339(job["start"]) <= part["updated_at"] and part[
            "started_at"
        ] <= from_rfc3339(run.summary["updated_at"]):
            return run
    return None


def archive(
    user: UserFolder,
    summary: JobSummary,
    parts: list[NodePart],
    facts: JobFacts,
    report_text: str,
    replacing: ArchivedRun | None = None,
) -> None:
    job = summary["job"]
    # The start time keeps apart two jobs that had one id.
    run_name = f"{job['restart']}-{from_rfc3339(job['start']):.0f}"
    folder = replacing.path if replacing else user.path / file_name(job["id"]) / run_name
    user.prepare()
    with as_store_owner(user.store):
        make_folder(folder)
        remove_drafts(folder)
        bundle = to_json({"schema": SCHEMA, "parts": parts, "facts": facts._asdict()})
        write_atomically(folder / "parts.json.gz", gzip.compress(bundle, compresslevel=6))
        write_atomically(folder / "report.txt", report_text.encode())
        # Last, because readers take it as the sign that the run is there.
        write_atomically(folder / "summary.json", to_json(summary))
        if job["display_id"] != job["id"]:
            link_atomically(user.path / file_name(job["display_id"]), file_name(job["id"]))
