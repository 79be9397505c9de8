"""The figures on a job's row in accounting: ours, in either form, or else jobstats'."""

from collections import defaultdict
from contextlib import suppress

from gpu_metrics.model import hostlist
from gpu_metrics.model.jobstats.reading import Holdings, summary_from_record
from gpu_metrics.model.jobstats.record import RECORD, TOO_SHORT, DamagedRecord, decoded
from gpu_metrics.model.summary import HOUR_S, JobSummary
from gpu_metrics.model.token import parse_token, summary_from_token
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow


def summary_on_record(row: JobRow) -> JobSummary | None:
    """It raises DamagedRecord."""
    if row.facts.start is None:
        return None
    pairs = parse_token(_comments(row))
    if pairs is None:
        return _from_js1_record(row)
    # One that we wrote has the token's totals, and each GPU too.
    with suppress(DamagedRecord):
        if (summary := _from_js1_record(row)) and summary["source"] == "record":
            return summary
    return summary_from_token(pairs, row.job())


def _from_js1_record(row: JobRow) -> JobSummary | None:
    found = RECORD.search(_comments(row))
    record = decoded(found[0]) if found else None
    return summary_from_record(record, row.job(), _holdings(row)) if record else None


def tells_of_gpus(row: JobRow) -> bool:
    """For a row on which Slurm counts none, as for a shard. Most such jobs had none."""
    try:
        return summary_on_record(row) is not None
    except DamagedRecord:
        return False


def why_jobstats_has_none(row: JobRow) -> str | None:
    """None unless the row has a JS1: record that gives no summary."""
    if not (found := RECORD.search(_comments(row))):
        return None
    try:
        if decoded(found[0]):
            return None if summary_on_record(row) else "it had no GPUs"
    except DamagedRecord as error:
        return unreadable(error)
    if found[0].lower() == TOO_SHORT.lower():
        return "jobstats recorded that it was too short to measure"
    return "its record in accounting says that nothing was measured"


def unreadable(error: DamagedRecord) -> str:
    return f"its jobstats record cannot be read: {error}"


def _comments(row: JobRow) -> str:
    return " ".join(row.comments.values())


def _holdings(row: JobRow) -> Holdings:
    if not (stretches := row.facts.stretches):
        return Holdings(
            hostlist.expand(row.nodes or ""), row.gpus, row.gpus * row.elapsed_s / HOUR_S, {}
        )
    seconds_by_node: dict[str, float] = defaultdict(float)
    gpu_s = 0.0
    for stretch in stretches:
        held_s = (stretch["end"] or stretch["start"]) - stretch["start"] - stretch["suspended_s"]
        gpu_s += (stretch["gpu_count"] or 0) * held_s
        for node in hostlist.expand(stretch["nodes"]):
            seconds_by_node[node] += held_s
    most_gpus = max(stretch["gpu_count"] or 0 for stretch in stretches)
    return Holdings(list(seconds_by_node), most_gpus, gpu_s / HOUR_S, dict(seconds_by_node))
