"""A summary in a file of the user's, and the parts that it was made from."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure, failure_told
from gpu_metrics.config.settings import Settings, personal_store
from gpu_metrics.finish.outcome import ArrayOutcome, Outcome
from gpu_metrics.model.array import ArraySummary
from gpu_metrics.model.conform import conformed, conformed_summary
from gpu_metrics.model.identity import RunKey, same_run
from gpu_metrics.model.merge import newest_per_node
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.recovery import parts_from
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.query.saved_limits import NO_SUMMARY, check_bundle, read_saved_summary
from gpu_metrics.query.stored import runs_of_job
from gpu_metrics.report.footprint import footprint_of
from gpu_metrics.store.bundle import read_bundle
from gpu_metrics.store.layout import UserFolder


def read_saved(file: Path, settings: Settings) -> tuple[Outcome | None, ArrayOutcome | None]:
    """What `show --format json` prints may be a job's summary, an array's, or both."""
    _check_plain(file)
    record = read_saved_summary(file)
    array_record = record if "task_count" in record else record.pop("array", None)
    job = array = None
    if array_record is not None:
        array = ArrayOutcome(conformed(array_record, ArraySummary, file), [])
    if "job" in record and record is not array_record:
        summary = conformed_summary(record, file)
        summary["footprint"] = summary["footprint"] or footprint_of(summary["totals"], settings)
        parts = _parts_beside(file, summary) or stored_parts(summary, settings)
        job = Outcome(summary, parts or parts_from(summary))
    if not (job or array):
        raise Failure(f"{file} {NO_SUMMARY}")
    return job, array


def stored_parts(summary: JobSummary, settings: Settings) -> list[NodePart]:
    """None unless a store that the caller may read still has that very run."""
    key = RunKey.of_summary(summary)
    for user in _owners_folders(summary, settings):
        # A summary may come from anywhere, so a store that is closed or gone is no fault.
        with suppress(Failure, OSError):
            for run in runs_of_job([user], key.id):
                if same_run(key, run.key):
                    parts = run.archived.sources()[0] if run.archived else run.parts
                    if _are_its_parts(parts := newest_per_node(parts) if parts else [], summary):
                        return parts
    return []


def _owners_folders(summary: JobSummary, settings: Settings) -> Iterator[UserFolder]:
    cluster, uid = summary["job"]["cluster"], summary["job"]["uid"]
    yield UserFolder(personal_store(), cluster, uid)
    with suppress(Failure):
        yield UserFolder(settings.store_for_reading(), cluster, uid)


def _parts_beside(file: Path, summary: JobSummary) -> list[NodePart]:
    bundle = file.with_name("parts.json.gz")
    if bundle.exists():
        with failure_told(log.warn):
            _check_plain(bundle)
            check_bundle(bundle, len(summary["gpus"]))
            parts, _ = read_bundle(bundle)
            if _are_its_parts(parts, summary):
                return parts
            log.warn(f"{bundle} is of another run than {file.name}")
    return []


def _are_its_parts(parts: list[NodePart], summary: JobSummary) -> bool:
    gpus = [(part["node"], gpu["figures"]["uuid"]) for part in parts for gpu in part["gpus"]]
    key = RunKey.of_summary(summary)
    return gpus == [(gpu["node"], gpu["uuid"]) for gpu in summary["gpus"]] and any(
        same_run(key, RunKey.of_part(part)) for part in parts
    )


def _check_plain(file: Path) -> None:
    """A pipe or a device may never end."""
    if not file.is_file():
        raise Failure(f"{file} is not a plain file: save the summary in one first")
