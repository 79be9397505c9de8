"""Strictly the jobs that ended in a range of time, each with all its steps."""

from typing import NamedTuple

from gpu_metrics.schedulers.slurm.client import commands, fields
from gpu_metrics.schedulers.slurm.client.job_rows import JOB_ID

END_STATES = {
    "BF": "BOOT_FAIL",
    "CA": "CANCELLED",
    "CD": "COMPLETED",
    "DL": "DEADLINE",
    "F": "FAILED",
    "NF": "NODE_FAIL",
    "OOM": "OUT_OF_MEMORY",
    "PR": "PREEMPTED",
    "RQ": "REQUEUED",
    "RS": "RESIZING",
    "RV": "REVOKED",
    "TO": "TIMEOUT",
}
_OUR_COLUMNS = ("JobIDRaw", "JobID", "Submit", "Start", "End", "Cluster")
_JOBS_PER_CALL = 500


class EndedJob(NamedTuple):
    key: str  # no other run has it
    name: str  # for --jobs
    start_s: int | None
    end_s: int
    rows: list[list[str]]  # its own, and then its steps', whenever those ended


def ended_between(
    first_s: int, last_s: int, *options: str, states: str = "", timeout_s: float | None
) -> tuple[list[str], list[EndedJob]]:
    """The heads of the columns that `options` ask for, and the jobs. Both bounds are included."""

    def ask(from_s: int, to_s: int) -> tuple[list[str], list[EndedJob]]:
        wanted = f"--state={states or ','.join(END_STATES)}"
        return _ask((wanted, *commands.period(from_s, to_s), *options), timeout_s)

    answers = list(commands.in_slices(first_s - 1, last_s + 1, ask, last_s - first_s + 2))
    heads, found = answers[0][0], [job for _, in_slice in answers for job in in_slice]
    jobs = {job.key: job for job in found if job.end_s and first_s <= job.end_s <= last_s}
    whole_from_s = first_s if len(answers) == 1 else last_s + 1
    # Given a period, sacct leaves out the steps that ended before it.
    older = sorted(
        {job.name for job in jobs.values() if job.start_s and job.start_s < whole_from_s}
    )
    for start in range(0, len(older), _JOBS_PER_CALL):
        names = ",".join(older[start : start + _JOBS_PER_CALL])
        _, whole = _ask((f"--jobs={names}", *options), timeout_s)
        jobs |= {job.key: job for job in whole if job.key in jobs}
    return heads, list(jobs.values())


def _ask(options: tuple[str, ...], timeout_s: float | None) -> tuple[list[str], list[EndedJob]]:
    ours = f"--format={','.join(_OUR_COLUMNS)}", "--duplicates"
    heads, rows = commands.sacct_table(*ours, *options, timeout_s=timeout_s)
    jobs: list[EndedJob] = []
    last_id = None
    for raw_id, job_id, submit, start, end, cluster, *cells in rows:
        # With --jobs=ID.STEP a step can come without its job.
        if "." not in raw_id or raw_id.partition(".")[0] != last_id:
            # An array's raw id would bring all its tasks.
            name = job_id if JOB_ID.fullmatch(job_id) else raw_id
            key = f"{raw_id} {submit} {end} {cluster}"
            jobs.append(EndedJob(key, name, fields.epoch(start), fields.epoch(end) or 0, []))
            last_id = raw_id
        jobs[-1].rows.append(cells)
    return heads[len(_OUR_COLUMNS) :], jobs
