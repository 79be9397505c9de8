"""Finished runs: the parts in one compressed file, summary.json and report.txt."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gpu_metrics.base.errors import Failure, describe, failure_told
from gpu_metrics.base.files import (
    link_atomically,
    make_folder,
    names_in,
    remove_drafts,
    to_json,
    write_atomically,
)
from gpu_metrics.base.nfs import despite_stale_handle, revalidate
from gpu_metrics.base.progress import tracked
from gpu_metrics.model import formats
from gpu_metrics.model.conform import conformed, conformed_part, conformed_summary
from gpu_metrics.model.part import NodePart, Timeline
from gpu_metrics.model.summary import JobFacts, JobSummary, from_rfc3339
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.layout import UserFolder, file_name

# Higher ones take several times as long, to save a tenth.
_COMPRESSION_LEVEL = 4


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
            compressed = despite_stale_handle(file, Path.read_bytes)

        def as_read(record: dict[str, Any]) -> Any:
            # At once, while only this GPU's numbers take their full room.
            return conformed(record, Timeline, file) if "step_s" in record else record

        try:
            bundle = formats.PARTS_BUNDLE.parse(
                gzip.decompress(compressed), file, object_hook=as_read
            )
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Failure(f"{file} is damaged: {error}") from error
        parts = [conformed_part(part, file) for part in bundle.get("parts") or [None]]
        facts: Any = conformed(bundle.get("facts"), JobFacts, file)
        return parts, JobFacts(*map(facts.get, JobFacts._fields))


class ArchiveEntry(NamedTuple):
    at_s: float
    user: UserFolder
    folder: Path


def archived_runs(user: UserFolder, job_id: str) -> list[ArchivedRun]:
    """Every run under a raw or display id, also of earlier jobs that had the id."""
    folder = user.path / file_name(job_id)
    with as_store_owner(user.store):
        # Or NFS may go on denying a job's folder that was looked for too early.
        revalidate(user.path)
        runs = [read_run(user, folder / name) for name in names_in(folder)]
    return [
        run
        for run in runs
        if run and job_id in (run.summary["job"]["id"], run.summary["job"]["display_id"])
    ]


def summaries_stored_since(
    users: Iterable[UserFolder], since: float, on_damage: Callable[[str], None]
) -> Iterator[JobSummary]:
    """For a list of jobs, and so without the details of each GPU, process and step.

    A job's folder is touched when a run is put in it, so older ones need not be opened.
    """

    def is_wanted(entry: os.DirEntry[str]) -> bool:
        return entry.is_dir(follow_symlinks=False) and entry.stat().st_mtime >= since

    jobs = []
    for user in tracked(list(users), "Listing users' jobs"):
        with failure_told(on_damage):
            jobs += [(user, job) for job in _jobs_where(user, is_wanted, on_damage)]
    for user, job in tracked(jobs, "Reading jobs"):
        yield from (run.summary for run in _runs_in(user, job, on_damage, brief=True))


def runs_stored_since(users: Iterable[UserFolder], since: float) -> list[ArchiveEntry]:
    """Also those that were merged again since, in the order of storing. No error is passed over."""

    def fail(problem: str) -> None:
        raise Failure(problem)

    def is_wanted(entry: os.DirEntry[str]) -> bool:
        return entry.is_dir(follow_symlinks=False) and entry.stat().st_mtime >= since

    runs = []
    for user in users:
        for job in _jobs_where(user, is_wanted, fail):
            with as_store_owner(user.store):
                for folder in (job / name for name in names_in(job)):
                    with suppress(FileNotFoundError, NotADirectoryError):
                        runs.append(
                            ArchiveEntry((folder / "summary.json").stat().st_mtime, user, folder)
                        )
    return sorted((run for run in runs if run.at_s >= since), key=lambda run: run.at_s)


def runs_of_array(
    user: UserFolder, array_id: str, on_damage: Callable[[str], None]
) -> Iterator[ArchivedRun]:
    jobs = _jobs_where(user, lambda entry: entry.name.startswith(f"{array_id}_"), on_damage)
    runs = (run for job in tracked(jobs, "Reading tasks") for run in _runs_in(user, job, on_damage))
    return (run for run in runs if run.summary["job"]["array_id"] == array_id)


def _jobs_where(
    user: UserFolder,
    is_wanted: Callable[[os.DirEntry[str]], bool],
    on_damage: Callable[[str], None],
) -> list[Path]:
    jobs = []
    with as_store_owner(user.store), suppress(FileNotFoundError), os.scandir(user.path) as entries:
        for entry in entries:
            try:
                if entry.name != "open" and is_wanted(entry):
                    jobs.append(Path(entry.path))
            except FileNotFoundError:
                continue
            except OSError as error:
                on_damage(describe(error))
    return jobs


def _runs_in(
    user: UserFolder, job: Path, on_damage: Callable[[str], None], *, brief: bool = False
) -> list[ArchivedRun]:
    runs = []
    with failure_told(on_damage), as_store_owner(user.store):
        for name in names_in(job):
            with failure_told(on_damage):
                runs.append(read_run(user, job / name, brief=brief))
    return list(filter(None, runs))


def read_run(user: UserFolder, folder: Path, *, brief: bool = False) -> ArchivedRun | None:
    file = folder / "summary.json"
    try:
        record = formats.SUMMARY.read(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if brief and isinstance(gpus := record.get("gpus"), list):
        # A list needs to know only whether any GPU was less than a whole card.
        shared = [gpu for gpu in gpus if not isinstance(gpu, dict) or gpu.get("sharing") != "none"]
        record |= {"gpus": shared[:1], "processes": [], "steps": [], "advice_basis": None}
    return ArchivedRun(user, folder, conformed_summary(record, file))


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
    bundle = _bundle(parts, facts)
    user.prepare()
    with as_store_owner(user.store):
        make_folder(folder)
        remove_drafts(folder)
        write_atomically(folder / "parts.json.gz", bundle)
        write_atomically(folder / "report.txt", report_text.encode())
        # Last, because readers take it as the sign that the run is there.
        write_atomically(folder / "summary.json", to_json(summary))
        # Those who look for news open only the jobs whose folder is fresh.
        os.utime(folder.parent)
        if job["display_id"] != job["id"]:
            link_atomically(user.path / file_name(job["display_id"]), file_name(job["id"]))


def _bundle(parts: list[NodePart], facts: JobFacts) -> bytes:
    """A part at a time: for a wide job the whole text would be hundreds of megabytes."""
    compressed = io.BytesIO()
    with gzip.GzipFile(fileobj=compressed, mode="wb", compresslevel=_COMPRESSION_LEVEL) as file:
        file.write(
            b'{"schema":%d,"facts":%s,"parts":['
            % (formats.PARTS_BUNDLE.version, to_json(facts._asdict()))
        )
        for number, part in enumerate(parts):
            file.write(b"," * bool(number) + to_json(part))
        file.write(b"]}")
    return compressed.getvalue()
