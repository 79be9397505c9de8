"""What Slurm says of a run that has ended, and the way to its record."""

import math
from functools import partial

from gpu_metrics.base import clock, log
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.reader import load_settings
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobFacts, JobSummary
from gpu_metrics.schedulers.ending import Answer, Ending
from gpu_metrics.schedulers.slurm.client.client import SlurmClient
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.job_rows import AccountingDisabled, JobRow
from gpu_metrics.schedulers.slurm.client.record import (
    CapitalsLost,
    FieldInUse,
    TakenByJobstats,
    write_token,
)
from gpu_metrics.schedulers.slurm.lookup import (
    accounting_row,
    controller_row,
    has_shrunk,
    settled_facts,
)
from gpu_metrics.schedulers.slurm.tokens import formats_by_field
from gpu_metrics.store.turns import turn

# Accounting hears of a job's end up to some seconds after the nodes do.
ACCOUNTING_LAG_S = 30
# After one wait in vain, the runs behind it in a queue are not held up as well.
_IMPATIENT_FOR_S = 60
# The last step's end can reach accounting after the job's.
_STEP_PAUSES_S = (0.2, 0.5, 1, 2)


def ending_for(store: StoreSpec, cluster: str) -> Ending:
    return SlurmEnding(SlurmClient(partial(turn, store, cluster)))


class SlurmEnding(Ending):
    def __init__(self, client: SlurmClient) -> None:
        self._client = client
        self._impatient_until_s = -math.inf

    def ask(self, part: NodePart, submit: float | None, *, waits: bool) -> Answer:
        live, problem = None, None
        try:
            live = controller_row(self._client, part)
        except SlurmError as error:
            problem = str(error)
        is_requeued = live is not None and live.restart != part["job"]["restart"]
        facts = live.facts if live else JobFacts()
        if is_requeued:
            facts = facts._replace(state="REQUEUED", submit=None, start=None, end=None)
            facts = facts._replace(nodes=None)
        elif live and facts.state in ("RUNNING", "SUSPENDED") and has_shrunk(live, part):
            return Answer(facts, goes_on=True)

        row = None
        try:
            row = self._ended_row(part, facts.submit or submit, waits)
        except AccountingDisabled:
            pass
        except SlurmError as error:
            problem = str(error)
        if row is None:
            facts = settled_facts(self._client, part, facts)
            return Answer(facts, problem, live.gid if live else None, is_requeued=is_requeued)

        row = row._replace(facts=row.facts._replace(request=facts.request))
        # Accounting may have replaced some characters of the name.
        name, facts = facts.name or row.facts.name, row.facts
        try:
            facts = self._with_usage(row)
        except SlurmError as error:
            problem = str(error)
        # A token would land on a requeued job's next row, which can appear at any moment.
        has_record = not is_requeued and row.facts.state != "REQUEUED"
        write_record = partial(self._write_record, row) if has_record else None
        facts = facts._replace(name=name)
        return Answer(facts, problem, row.gid, write_record, is_requeued=is_requeued)

    def outage(self) -> str | None:
        return self._client.accounting_outage()

    def active_runs(self) -> set[tuple[str, int]]:
        return self._client.active_runs()

    def gpu_count(self, job_id: str) -> int | None:
        return self._client.gpu_count(job_id)

    def nodes_with_gpus(self, node_list: str) -> set[str]:
        return self._client.nodes_with_gpus(node_list)

    def _ended_row(self, part: NodePart, submit: float | None, waits: bool) -> JobRow:
        """Anything written on the row sooner would be overwritten by the controller."""
        is_patient = waits and clock.monotonic_s() >= self._impatient_until_s
        deadline_s = clock.monotonic_s() + (ACCOUNTING_LAG_S if is_patient else 0)
        pause_s = 0.1
        while True:
            row = accounting_row(self._client, part, submit)
            # After an outage the row comes first with its state, and then with its end and steps.
            if row and row.has_ended and row.facts.end:
                return row
            if clock.monotonic_s() + pause_s > deadline_s:
                break
            clock.sleep(pause_s)
            pause_s = min(pause_s * 2, 2)
        if is_patient:
            self._impatient_until_s = clock.monotonic_s() + _IMPATIENT_FOR_S
        raise SlurmError("accounting does not show the job as ended")

    def _with_usage(self, row: JobRow) -> JobFacts:
        usage = self._client.usage_of(row)
        for pause_s in _STEP_PAUSES_S:
            if usage.have_steps_ended():
                break
            clock.sleep(pause_s)
            usage = self._client.usage_of(row)
        return usage.added_to(row)

    def _write_record(self, row: JobRow, summary: JobSummary, field: str) -> None:
        settings = load_settings()
        if "record_format" in settings.faulty_keys:
            raise Failure(f"record_format has a fault in {settings.file}")
        for name, text_of in formats_by_field(field, settings.record_format).items():
            lead = f"job {row.raw_id}: no token in {name}"
            try:
                write_token(self._client, row, name, partial(text_of, summary))
            except TakenByJobstats as error:
                log.inform(f"{lead}: {error}")
            except FieldInUse as error:
                log.warn(f"{lead}: {error}; see record_field")
            except CapitalsLost as error:
                log.warn(f"{lead}: {error}; see record_format")
