"""Finished runs: the parts in one compressed file, summary.json and report.txt."""

import gzip
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.errors import Failure
from gpu_metrics.files import (
    SCHEMA,
    from_json,
    link_atomically,
    make_folder,
    names_in,
    read_json,
    to_json,
    write_atomically,
)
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
        file = self.path / "parts.json.gz"
        with as_store_owner(self.user.store):
            compressed = file.read_bytes()
        try:
            bundle = from_json(gzip.decompress(compressed), file)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Failure(f"{file} is damaged: {error}") from error
        return bundle["parts"], JobFacts(*map(bundle["facts"].get, JobFacts._fields))


def archived_runs(user: UserFolder, job_id: str) -> list[ArchivedRun]:
    """Every run under a raw or display id, also of earlier jobs that had the id."""
    folder = user.path / file_name(job_id)
    runs = []
    with as_store_owner(user.store):
        for name in names_in(folder):
            with suppress(FileNotFoundError, NotADirectoryError):
                runs.append(
                    ArchivedRun(user, folder / name, read_json(folder / name / "summary.json"))
                )
    return [
        run
        for run in runs
        if job_id in (run.summary["job"]["id"], run.summary["job"]["display_id"])
    ]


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
        bundle = to_json({"schema": SCHEMA, "parts": parts, "facts": facts._asdict()})
        write_atomically(folder / "parts.json.gz", gzip.compress(bundle, compresslevel=6))
        write_atomically(folder / "report.txt", report_text.encode())
        # Last, because readers take it as the sign that the run is there.
        write_atomically(folder / "summary.json", to_json(summary))
        if job["display_id"] != job["id"]:
            link_atomically(user.path / file_name(job["display_id"]), file_name(job["id"]))
