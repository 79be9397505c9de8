"""Follows a job from the queue to its final report, and asks its scheduler seldom.

Each look at a job that is not finished costs its scheduler a few calls. So a look is taken when
the job's folders in the store have changed, as far as an allowance goes, and otherwise by a timer.
"""

import os
from collections.abc import Callable
from contextlib import suppress

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.checkpoint_rate import period_s
from gpu_metrics.model.identity import MAY_RESTART_STATES
from gpu_metrics.model.summary import Job, JobSummary, from_rfc3339
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.query.folders import folders_of
from gpu_metrics.query.names import NamedJob
from gpu_metrics.query.search import NoReport
from gpu_metrics.query.show import JobOrArray
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.layout import UserFolder, file_name
from gpu_metrics.store.open_runs import open_runs_in

POLL_S = 2
# The timer doubles from the first to the second, which is longer than a checkpoint's period.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 5, 60
# A job's start and its end each change the store several times within seconds.
_LOOKS_AT_ONCE, _S_PER_LOOK = 6, 30
_UNDER_WAY = ("RUNNING", "SUSPENDED")


class Follower:
    def __init__(
        self, settings: Settings, job: NamedJob, find: Callable[[], JobOrArray], *, is_one_run: bool
    ) -> None:
        """It takes its first look. Unless `is_one_run`, it goes on through a requeue."""
        self.found: JobOrArray | None = None
        self.remark: str | None = None  # why there are no figures, or no newer ones
        self.is_over = False
        self._settings, self._job, self._find, self._is_one_run = settings, job, find, is_one_run
        self._allowance, self._pause_s = float(_LOOKS_AT_ONCE), _FIRST_PAUSE_S
        self._looked_s = self._polled_s = clock.monotonic_s()
        self._seen_at = self._changed_at()
        try:
            self._take(find())
        except NoReport as absence:
            if not absence.may_come:
                raise
            self.remark = absence.reason

    def poll(self) -> None:
        """Raises NoReport once the job is known to have no figures, and to get none."""
        now_s = clock.monotonic_s()
        earned = (now_s - self._polled_s) / _S_PER_LOOK
        self._allowance, self._polled_s = min(self._allowance + earned, _LOOKS_AT_ONCE), now_s
        changed_at = self._changed_at()
        if now_s - self._looked_s >= self._pause_s:
            self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        elif changed_at == self._seen_at or self._allowance < 1:
            return
        self._allowance, self._seen_at = self._allowance - 1, changed_at
        self._look()
        self._looked_s = clock.monotonic_s()

    def _look(self) -> None:
        try:
            self._take(self._find())
        except NoReport as absence:
            if absence.may_come is False:
                raise
            self.remark = absence.reason
        except (Failure, OSError) as error:
            # The job outlasts a scheduler or a file system that is away for a while.
            self.remark = describe(error)

    def _take(self, found: JobOrArray) -> None:
        self.found, self.remark = found, None
        if found.array:
            are_done = all(task["final"] or _has_gone_silent(task) for task in found.array.tasks)
            self.is_over = found.array.summary["final"] and are_done
        elif found.job and not found.job.summary["final"]:
            self.is_over = _has_gone_silent(found.job.summary)
            if self.is_over:
                self.remark = "it does not seem to run any more, and its last figures have not come"
        elif self._may_run_again(found.summary["job"]):
            self.remark = "it was requeued, and its next run has no figures yet"
        else:
            self.is_over = True

    def _may_run_again(self, job: Job) -> bool:
        if self._is_one_run or job["state"] not in MAY_RESTART_STATES:
            return False
        with self._job.scheduler.inquire(self._job.name, self._settings) as inquiry:
            return inquiry.was_requeued(job) and bool(inquiry.may_report_later())

    def _changed_at(self) -> float:
        """Until the job's raw id is known, and for an array, any run of its owner counts."""
        job = self.found.summary["job"] if self.found else None
        raw_id = job["id"] if job and not (self.found and self.found.array) else None
        times = [0.0]
        with suppress(Failure, OSError):
            job_name = self._job.name
            for own in folders_of(self._job.scheduler, self._settings, job_name, own_only=True):
                user = UserFolder(own.store, own.cluster, job["uid"] if job else os.getuid())
                folders = [run.path for run in open_runs_in(user) if raw_id in (None, run.job_id)]
                folders.append(user.path / file_name(raw_id) if raw_id else user.path)
                with as_store_owner(user.store):
                    for folder in folders:
                        with suppress(FileNotFoundError):
                            times.append(folder.stat().st_mtime)
        return max(times)


def _has_gone_silent(summary: JobSummary) -> bool:
    """As when its nodes died, or `gpu-metrics run` was killed: nobody may ever finish it."""
    silent_s = clock.epoch_s() - from_rfc3339(summary["updated_at"])
    patience_s = period_s(summary["nodes"]["expected"]) + MAX_CLOCK_SKEW_S
    return summary["job"]["state"] not in _UNDER_WAY and silent_s > patience_s
