"""One more user, as whom `demo --web` looks. She has had a job of every kind, and two run now."""

from collections.abc import Iterator

from gpu_metrics.base import clock, units
from gpu_metrics.base.files import to_json
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.simulation import programs
from gpu_metrics.finish.simulation.centre import (
    CLUSTER,
    DAY_S,
    DAYS,
    GPUS_PER_NODE,
    HABITS,
    LARGE,
    MEDIUM,
    Habit,
    SimulatedRun,
)
from gpu_metrics.finish.simulation.parts import facts_of, parts_of
from gpu_metrics.finish.simulation.store import store_run
from gpu_metrics.model.notice import Notice
from gpu_metrics.model.summary import HOUR_S
from gpu_metrics.schedulers.keeping import current_grant
from gpu_metrics.schedulers.simulated import queue
from gpu_metrics.schedulers.simulated.control import running_job
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow
from gpu_metrics.store.notices import RunNotices
from gpu_metrics.store.open_runs import CHECKPOINT, OpenRun

USER = 1 + max(habit.user for habit in HABITS)
_FIRST_JOB_ID = 2001
# She goes through her habits this many times, so that her jobs have earlier runs.
_ROUNDS = 2
_BUSY = Habit(USER, "language", "pretrain", programs.HEALTHY, LARGE, 4, 32, (0, 0), "RUNNING")
_IDLE = Habit(USER, "vision", "render", programs.EARLY_END, MEDIUM, 2, 32, (0, 0), "RUNNING")
_CANCEL_IN_S, _MAX_KEEP_S = 47 * 60, DAY_S


class Visitor:
    def __init__(self, settings: Settings) -> None:
        """It adds her jobs to the simulated centre's store."""
        self._settings, self._store = settings, settings.store_for_reading()
        now = int(clock.epoch_s())
        ended = list(_ended_runs(now - 6 * HOUR_S))
        for run in ended:
            store_run(run, settings)
        next_id = int(ended[-1].job_id) + 1
        self._busy = _run(_BUSY, next_id, now - 5 * HOUR_S)
        self._idle = _run(_IDLE, next_id + 1, now - 3 * HOUR_S)
        self.uid, self.name = self._busy.uid, self._busy.user
        (settings.file.parent / "policy.yaml").write_text(f"max_keep: {_MAX_KEEP_S}s\n")
        self.catch_up()

    def catch_up(self) -> None:
        """What her nodes, the scheduler and the policy would have done by now."""
        now = int(clock.epoch_s())
        for run in (self._busy, self._idle):
            self._checkpoint(run._replace(held_s=now - run.start))
        job = running_job(self._idle.job_id)
        notices = RunNotices(self._store, CLUSTER, job.key)
        grant, notice = current_grant(job, self._store, _MAX_KEEP_S, now), notices.read()
        if grant and now < grant["until"]:
            notices.remove()
        # It is never cancelled, but warned anew, so that there is always a warning to look at.
        elif notice is None or now >= (notice["cancel_at"] or 0):
            idle_s = _IDLE.program[-1].share * (now - job.start)
            seen = f"All {_IDLE.gpus} of its GPUs had been idle for {units.duration(idle_s)}."
            notices.write(
                Notice(
                    stage="warned",
                    cause="idle",
                    seen=seen,
                    issued_at=now,
                    cancel_at=now + _CANCEL_IN_S,
                )
            )

    def _checkpoint(self, run: SimulatedRun) -> None:
        for part in parts_of(run):
            content = to_json(part | {"final": False})
            OpenRun.of(part["job"], self._store).put(part["node"], CHECKPOINT, content)
        queue.RUNNING[run.job_id] = JobRow(
            raw_id=run.job_id,
            uid=run.uid,
            facts=facts_of(run)._replace(end=None, exit_code=None),
            user=run.user,
            cluster=CLUSTER,
            partition=run.habit.partition.name,
            gpus=run.habit.gpus,
            nodes=",".join(run.nodes),
            elapsed_s=run.held_s,
            restart=run.restart,
        )


def _ended_runs(end: int) -> Iterator[SimulatedRun]:
    """One job at a time, evenly over the days. Its tasks and restarts follow each other."""
    habits = [habit._replace(user=USER) for habit in HABITS] * _ROUNDS
    slot_s = (DAYS - 1) * DAY_S // len(habits)
    job_id = _FIRST_JOB_ID
    for number, habit in enumerate(habits):
        start = first_start = end - (len(habits) - number) * slot_s
        array_id = str(job_id) if habit.tasks else None
        # Of the lengths whose figures have been made already.
        held_s = round(0.75 * habit.hours * HOUR_S)
        for task in range(habit.tasks or 1):
            for restart, state in enumerate(["REQUEUED"] * habit.is_requeued + [habit.state]):
                yield _run(habit, job_id, first_start)._replace(
                    array_id=array_id,
                    display_id=f"{array_id}_{task}" if array_id else str(job_id),
                    restart=restart,
                    state=state,
                    start=start,
                    held_s=held_s,
                )
                start += held_s + 30
            job_id += 1


def _run(habit: Habit, job_id: int, start: int) -> SimulatedRun:
    """On nodes beyond the centre's own, so that no GPU has two jobs at once."""
    partition, node_count = habit.partition, max(habit.gpus // GPUS_PER_NODE, 1)
    nodes = partition._replace(node_count=partition.node_count + node_count).nodes[-node_count:]
    name = str(job_id)
    return SimulatedRun(habit, name, None, name, 0, habit.state, start - 30, start, 0, nodes)
