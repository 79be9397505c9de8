"""`doctor --job`: submits a short GPU job, and follows it to its summary and its token."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from gpu_metrics.admin.doctor.result import CheckResult, failed, noted, passed
from gpu_metrics.admin.doctor.slurm.history import problem_with
from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.waiting import in_time, wait_until
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.jobstats.record import RECORD, decoded
from gpu_metrics.model.merge import merge
from gpu_metrics.model.summary import JobFacts, JobSummary, from_rfc3339
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.model.token import TOKEN, format_token, token_numbers
from gpu_metrics.query.stored import StoredRun, pick_run, runs_of_job
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.job_rows import (
    AccountingDisabled,
    JobRow,
    accounting_rows,
    controller_rows,
)
from gpu_metrics.schedulers.slurm.client.record import sacctmgr_keeps_capitals
from gpu_metrics.schedulers.slurm.tokens import JOBSTATS_FIELD
from gpu_metrics.store.layout import STORE_TIMEOUT_S, UserFolder

T = TypeVar("T")

# For each stage after the job's start, unless the caller waits less for that.
STAGE_S = 60
_LONGEST_JOB_S = 2 * STAGE_S
_SCRIPT = f"trap 'exit 0' USR1; for _ in $(seq {_LONGEST_JOB_S * 2}); do sleep 0.5; done"
_OPTIONS = "Give --sbatch with the options that a GPU job needs here, such as '-A ACCOUNT'."


class StageFailed(Exception):
    def __init__(self, check: str, text: str, remedy: str) -> None:
        self.result = failed(check, text, remedy)


def check_with_job(settings: Settings, options: list[str], wait_s: float) -> Iterator[CheckResult]:
    trial = _Trial(settings, wait_s)
    try:
        yield trial.submit(options)
        yield trial.start()
        yield trial.first_figures()
        yield trial.summary()
        yield from trial.tokens()
    except StageFailed as failure:
        yield failure.result
    except (Failure, OSError) as error:
        yield failed(trial.stage, describe(error), "Mend that, and run this again.")
    finally:
        trial.cancel()


class _Trial:
    def __init__(self, settings: Settings, wait_s: float) -> None:
        self._settings, self._wait_s = settings, wait_s
        self._job_id, self._node = "", ""
        self._submitted_at = clock.epoch_s()
        self._summary: JobSummary | None = None
        self.stage = ""

    def submit(self, options: list[str]) -> CheckResult:
        self.stage, settings = "job-submit", self._settings
        if settings.mode == "off":
            raise StageFailed(self.stage, "mode is off", f"Change it in {settings.file}.")
        ours = ["--job-name=gpu-metrics-doctor", "--time=3", "--no-requeue", "--nodes=1"]
        # No folder of the caller's need be on the node.
        ours += ["--chdir=/tmp", "--output=/dev/null"]
        if not any(word.startswith(("--gres", "--gpus", "-G", "--tres-per")) for word in options):
            ours.append("--gres=gpu:1")
        if "SBATCH_PARTITION" not in os.environ and (partition := _gpu_partition(settings)):
            ours.append(f"--partition={partition}")
        if settings.mode == "opt-in":
            ours.append("--gpu-metrics")
        try:
            printed = commands.output("sbatch", "--parsable", *ours, *options, f"--wrap={_SCRIPT}")
        except SlurmError as error:
            raise StageFailed(self.stage, str(error), _OPTIONS) from None
        self._job_id = printed.strip().partition(";")[0]
        return passed(self.stage, f"submitted job {self._job_id}")

    def start(self) -> CheckResult:
        self.stage = "job-start"
        row = _awaited(lambda: self._row_unless("PENDING", "CONFIGURING"), self._wait_s)
        (shown,) = commands.squeue(["NodeList", "Reason"], "--states=all", f"-j{self._job_id}")
        if row is None:
            text = f"it did not start in {self._wait_s:g} s, for the reason {shown['Reason']}"
            raise StageFailed(
                self.stage, text, "Give a longer --wait, or choose a node by --sbatch."
            )
        if row.facts.state != "RUNNING":
            text = f"it is {row.facts.state}, for the reason {shown['Reason']}"
            raise StageFailed(
                self.stage, text, "Look in slurmd's log: this may be no fault of ours."
            )
        if reason := self._settings.why_unmeasured_by_site(row.partition):
            raise StageFailed(self.stage, reason, "Choose another partition by --sbatch.")
        self._node = shown["NodeList"]
        return passed(self.stage, f"it runs on {self._node}")

    def first_figures(self) -> CheckResult:
        self.stage = "job-sampler"

        def told_so_far() -> JobSummary | None:
            run = self._stored()
            if not (parts := run.parts if run else []):
                return None
            summary = merge(parts, JobFacts(), final=False)
            has_read = any(part["updated_at"] > part["measured_from"] + 1 for part in parts)
            return summary if has_read or not any(gpu["uuid"] for gpu in summary["gpus"]) else None

        summary = _awaited(told_so_far, self._stage_s())
        self._end_job()
        if summary is None:
            text = f"no figures came from {self._node} to {self._settings.store}"
            remedy = f"{self._on_node()} If the store is not shared, run this on that node."
            raise StageFailed(self.stage, text + self._cause_afterwards(), remedy)
        self._require_figures(summary)
        uuids = ", ".join(str(gpu["uuid"]) for gpu in summary["gpus"])
        return passed(self.stage, f"the Prolog started the process that measures {uuids}")

    def summary(self) -> CheckResult:
        self.stage = "job-summary"
        self._summary = _awaited(self._archived, self._stage_s())
        if self._summary is None:
            text = f"the job has been told to end, and no summary came from {self._node}"
            raise StageFailed(self.stage, text, self._on_node())
        if self._summary["nodes"]["partial"]:
            text = "the process that measured it died or hung before the Epilog could stop it"
            raise StageFailed(self.stage, text, self._on_node())
        self._require_figures(self._summary)
        return passed(self.stage, f"it is in the store: `gpu-metrics show {self._job_id}`")

    def tokens(self) -> Iterator[CheckResult]:
        self.stage, field = "job-token", self._settings.record_field
        if field is None:
            yield noted(self.stage, "record_field is none, so `sacct` gets no GPU totals", None)
            return
        wants_jobstats = self._settings.record_format == "jobstats"
        try:
            if not (wants_jobstats and field == JOBSTATS_FIELD):
                yield self._token(field)
            if wants_jobstats:
                yield self._jobstats_record()
        except AccountingDisabled:
            yield noted(self.stage, "this cluster has no accounting to put GPU totals in", None)

    def _token(self, field: str) -> CheckResult:
        token = self._on_record(field, TOKEN)
        if token != format_token(self._newest_summary()):
            text = f"{field} should have the job's GPU totals, but has {token or 'none'}"
            raise StageFailed(self.stage, text, self._on_node())
        return passed(self.stage, f"{field} has the job's GPU totals: {token}")

    def _jobstats_record(self) -> CheckResult:
        self.stage, field = "job-jobstats", JOBSTATS_FIELD
        text = self._on_record(field, RECORD)
        if text is None:
            why = "" if sacctmgr_keeps_capitals() else ", which before Slurm 23.02 needs pyslurm"
            raise StageFailed(self.stage, f"{field} has no JS1: record{why}", self._on_node())
        record = decoded(text)
        if not (record and "gm1" in record):
            remedy = "Stop jobstats' scripts to end the switch, and run this again."
            return noted(self.stage, f"{field} has jobstats' own record, and not ours", remedy)
        if record["gm1"] != token_numbers(self._newest_summary()):
            text = f"the JS1: record in {field} has other totals than the job's summary"
            raise StageFailed(self.stage, text, self._on_node())
        return passed(self.stage, f"{field} has a JS1: record with the job's GPU totals")

    def _on_record(self, field: str, form: re.Pattern[str]) -> str | None:
        def look() -> str | None:
            rows = accounting_rows(self._job_id)
            found = form.search(rows[-1].comments[field]) if rows else None
            return found[0] if found else None

        return _awaited(look, self._stage_s())

    def _newest_summary(self) -> JobSummary:
        summary = self._archived() or self._summary
        assert summary
        return summary

    def cancel(self) -> None:
        with suppress(SlurmError):
            if self._job_id and self._row_unless("COMPLETING", "COMPLETED"):
                commands.run("scancel", self._job_id)

    def _end_job(self) -> None:
        with suppress(SlurmError):
            commands.run("scancel", "--batch", "--signal=USR1", self._job_id)

    def _cause_afterwards(self) -> str:
        """An Epilog that finds no sampler stores why."""
        summary = _awaited(self._archived, min(self._stage_s(), 20))
        return f"; {summary['notes'][0]}" if summary and summary["notes"] else ""

    def _require_figures(self, summary: JobSummary) -> None:
        problem = problem_with(summary["gpus"]) if summary["gpus"] else " ".join(summary["notes"])
        if problem:
            raise StageFailed(self.stage, f"its GPU is not measured: {problem}", self._on_node())

    def _row_unless(self, *states: str) -> JobRow | None:
        rows = controller_rows(self._job_id)
        return next((row for row in rows if row.facts.state not in states), None)

    def _stored(self) -> StoredRun | None:
        (row,) = controller_rows(self._job_id)
        user = UserFolder(self._settings.store_for_reading(), row.cluster, row.uid)
        whom = f"the store {self._settings.store}"
        return pick_run(in_time(lambda: runs_of_job([user], self._job_id), STORE_TIMEOUT_S, whom))

    def _archived(self) -> JobSummary | None:
        run = self._stored()
        if not (run and run.archived):
            return None
        summary = run.archived.summary
        is_ours = from_rfc3339(summary["updated_at"]) > self._submitted_at - MAX_CLOCK_SKEW_S
        return summary if is_ours else None

    def _stage_s(self) -> float:
        return min(STAGE_S, self._wait_s)

    def _on_node(self) -> str:
        return (
            f"On {self._node}, as root, run `gpu-metrics doctor` and `journalctl -t gpu-metrics`."
        )


def _awaited(look: Callable[[], T | None], timeout_s: float) -> T | None:
    seen: list[T | None] = []

    def is_there() -> bool:
        seen[:] = [look()]
        return seen[0] is not None

    wait_until(is_there, clock.monotonic_s() + timeout_s)
    return seen[0]


def _gpu_partition(settings: Settings) -> str | None:
    """One that has GPUs and is measured: the default one, if that will do."""
    names = [
        row["Partition"]
        for row in commands.sinfo(["Partition", "Available", "Gres"])
        if row["Available"] == "up" and "gpu" in row["Gres"]
    ]
    names.sort(key=lambda name: not name.endswith("*"))
    measured = (name.rstrip("*") for name in names)
    return next((name for name in measured if not settings.why_unmeasured_by_site(name)), None)
