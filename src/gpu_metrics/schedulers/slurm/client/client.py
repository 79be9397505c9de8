"""All that finishing a run asks of Slurm. It paces the calls to slurmdbd, and notices an outage."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from gpu_metrics.base.breaker import Breaker
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.schedulers.slurm.client import commands, job_rows, usage
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.gres import job_gres
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow


class SlurmClient:
    """Each call raises SlurmError if Slurm fails, unless it says otherwise."""

    def __init__(self, turn: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        """Each call to slurmdbd is made inside a `turn()`."""
        self._turn = turn
        self._controller = Breaker()
        self._accounting = Breaker()

    def controller_rows(self, job_id: str) -> list[JobRow]:
        with self._controller.guarding():
            return job_rows.controller_rows(job_id)

    def active_runs(self) -> set[tuple[str, int]]:
        with self._controller.guarding():
            return job_rows.active_runs()

    def gpu_count(self, job_id: str) -> int | None:
        """Of the whole job. None if the controller cannot say, or has forgotten."""
        gres = None if self._controller.tripped_by() else job_gres(job_id)
        return (gres.whole_job.counts["gpu"] or None) if gres else None

    def nodes_with_gpus(self, node_list: str) -> set[str]:
        with self._controller.guarding():
            rows = commands.sinfo(["NodeList", "Gres"], "--Node", f"--nodes={node_list}")
        return {row["NodeList"] for row in rows if "gpu" in row["Gres"]}

    def accounting_rows(self, job_id: str) -> list[JobRow]:
        with self.calling_accounting():
            return job_rows.accounting_rows(job_id)

    def usage_of(self, row: JobRow) -> usage.Usage:
        with self.calling_accounting():
            return usage.ask_usage(row)

    def set_field(self, display_id: str, field: str, text: str) -> None:
        """sacctmgr can report success and change nothing."""
        change = ("where", f"jobid={display_id}", "set", f'{field}="{text}"')
        with self.calling_accounting():
            commands.run("sacctmgr", "--immediate", "modify", "job", *change)

    def accounting_outage(self) -> str | None:
        """Why slurmdbd is not being called for now."""
        failure = self._accounting.tripped_by()
        if failure is None or isinstance(failure, job_rows.AccountingDisabled):
            return None
        return str(failure)

    @contextmanager
    def calling_accounting(self) -> Iterator[None]:
        with self._accounting.guarding(), ExitStack() as stack:
            try:
                stack.enter_context(self._turn())
            except (Failure, OSError) as error:
                raise SlurmError(describe(error)) from None
            yield
