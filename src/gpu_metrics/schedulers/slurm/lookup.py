"""Which of Slurm's rows is the run that a node measured."""

from collections.abc import Iterator
from contextlib import suppress

from gpu_metrics.base import clock
from gpu_metrics.model import hostlist
from gpu_metrics.model.identity import RunKey, pick_same_run
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.schedulers.slurm.client.client import SlurmClient
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow
from gpu_metrics.schedulers.slurm.client.resizes import RESIZING, RunRows, as_one_row, runs_of

_COMPLETING_PAUSES_S = (0.3, 1, 2, 4)


def controller_row(client: SlurmClient, part: NodePart) -> JobRow | None:
    """The job's one row, which after a requeue is a later run's."""
    job = part["job"]
    for row in client.controller_rows(job["id"]):
        if (row.raw_id, row.uid) != (job["id"], job["uid"]):
            continue
        # A requeue gives the job a new submit time.
        is_requeued = (row.restart or 0) > job["restart"]
        if is_requeued or (row.facts.submit or 0) <= part["started_at"] + MAX_CLOCK_SKEW_S:
            return row
    return None


def accounting_row(client: SlurmClient, part: NodePart, submit: float | None) -> JobRow | None:
    """One for the whole run, however often it was resized."""
    job_id = part["job"]["id"]
    runs = runs_of(row for row in client.accounting_rows(job_id) if row.raw_id == job_id)
    candidates = [
        (_key_of(row), run) for run in _up_to(part["job"]["restart"], runs) for row in run
    ]
    picked = pick_same_run(RunKey.of_part(part, submit), candidates, lambda candidate: candidate[0])
    if picked is None or picked[1][-1].facts.state == RESIZING:
        return None
    return as_one_row(picked[1])


def _up_to(restart: int, runs: list[RunRows]) -> Iterator[RunRows]:
    """Without those that came after more requeues than that. Accounting does not count them."""
    requeues, requeued_at = 0, None
    for run in runs:
        # Much later, it is another job with the same id.
        is_restart = requeued_at and (run[0].facts.submit or 0) < requeued_at + MAX_CLOCK_SKEW_S
        requeues = requeues + 1 if is_restart else 0
        requeued_at = run[-1].facts.end if run[-1].facts.state == "REQUEUED" else None
        if requeues <= restart:
            yield run


def _key_of(row: JobRow) -> RunKey:
    """A run that is requeued before accounting has heard of its start can lack that for good."""
    key = row.key()
    if key.start is None and row.facts.state == "REQUEUED":
        return key._replace(start=key.submit)
    return key


def has_shrunk(live: JobRow, part: NodePart) -> bool:
    """By the controller's row."""
    nodes = live.facts.nodes
    return nodes is not None and hostlist.count(nodes) < hostlist.count(part["job"]["nodes"])


def controller_facts(client: SlurmClient, part: NodePart) -> JobFacts:
    """Nothing where the controller is out of reach, or has gone on to a later run."""
    with suppress(SlurmError):
        live = controller_row(client, part)
        if live and live.restart == part["job"]["restart"]:
            return live.facts
    return JobFacts()


def settled_facts(client: SlurmClient, part: NodePart, facts: JobFacts) -> JobFacts:
    """Without accounting, the controller shows how a job ended once its Epilogs are done."""
    for pause_s in _COMPLETING_PAUSES_S:
        if facts.state != "COMPLETING":
            return facts
        clock.sleep(pause_s)
        fresh = controller_facts(client, part)
        facts = fresh if fresh.state else facts
    return facts._replace(state=None) if facts.state == "COMPLETING" else facts


def facts_so_far(part: NodePart) -> JobFacts:
    """For a run that is not merged yet; nothing where Slurm is out of reach."""
    client, facts = SlurmClient(), JobFacts()
    with suppress(SlurmError):
        row = controller_row(client, part)
        if row is None or row.restart != part["job"]["restart"]:
            row = accounting_row(client, part, submit=None)
        elif has_shrunk(row, part):
            facts = row.facts
            row = accounting_row(client, part, facts.submit) or row
        if row:
            facts = row.facts
            facts = client.usage_of(row).added_to(row)
    return facts
