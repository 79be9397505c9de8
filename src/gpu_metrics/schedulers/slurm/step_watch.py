"""Notes which of the job's GPUs each step has. Only the step's own tasks are told that."""

import re
import threading
from contextlib import suppress

from gpu_metrics.base import clock, proc
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.model.part import MAX_STEPS
from gpu_metrics.schedulers.slurm.job_processes import tasks_by_step
from gpu_metrics.schedulers.slurm.slurmd_watch import Slurmd, slurmd_of, step_ids

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 30.0
# A step that is shorter than a sixtieth of its job has no figures anyway.
_LOOKS_PER_AGE = 120
# The first look finds its tasks still starting. Each later one goes through all of /proc.
_TRIED_AT_LOOKS = (2, 3, 5)
_FIRST_SPECIAL_ID = 0xFFFFFFF0


class StepWatch:
    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        # Replaced and never changed, since another thread reads it.
        self.gpus_by_step: dict[str, list[int]] = {}
        self._looks_by_step: dict[str, int] = {}

    def start(self) -> None:
        slurmd = slurmd_of(self._allocation)
        if slurmd and slurmd.get("gpu_positions"):
            threading.Thread(target=self._watch, args=[slurmd], daemon=True).start()

    def _watch(self, slurmd: Slurmd) -> None:
        began_s = clock.monotonic_s()
        while True:
            self.look(slurmd)
            pause_s = (clock.monotonic_s() - began_s) / _LOOKS_PER_AGE
            clock.sleep(min(max(pause_s, FIRST_PAUSE_S), LONGEST_PAUSE_S))

    def look(self, slurmd: Slurmd) -> None:
        ids = step_ids(slurmd, self._allocation)
        running = {step for step in ids if step.isdecimal() and int(step) < _FIRST_SPECIAL_ID}
        looks, known = self._looks_by_step, dict(self.gpus_by_step)
        for step in running:
            looks[step] = looks.get(step, 0) + 1
        if wanted := [step for step in running - known.keys() if looks[step] in _TRIED_AT_LOOKS]:
            tasks = tasks_by_step(self._allocation["job"])
            for step in wanted:
                indexes = gpus_of_tasks(tasks.get(step, []), slurmd["gpu_positions"] or [])
                if indexes is not None:
                    known[step] = indexes
        # A summary keeps the longest steps, and so does this.
        kept = running | set(sorted(known, key=looks.__getitem__, reverse=True)[:MAX_STEPS])
        self._looks_by_step = {step: looks[step] for step in kept}
        self.gpus_by_step = {step: known[step] for step in known if step in kept}


def gpus_of_tasks(pids: list[int], gpu_positions: list[int]) -> list[int] | None:
    """Indexes in `gpu_positions`. None unless the tasks' words add up: they can change them."""
    positions: set[int] = set()
    counts: set[int] = set()
    for pid in pids:
        with suppress(OSError):
            environ = proc.environ_of(pid)
            if "SLURM_STEP_ID" in environ:
                positions.update(_numbers_in(environ.get("SLURM_STEP_GPUS", "")))
                has_gpus = "SLURM_STEP_GPUS" in environ
                counts.update(
                    _numbers_in(environ.get("SLURM_GPUS_ON_NODE", "") if has_gpus else "0")
                )
    # A task that is bound to some of the step's GPUs is told only of those, but has the full count.
    if counts == {len(set(gpu_positions))}:
        positions = set(gpu_positions)
    if counts != {len(positions)} or not positions <= set(gpu_positions):
        return None
    return [index for index, position in enumerate(gpu_positions) if position in positions]


def _numbers_in(text: str) -> list[int]:
    return list(map(int, re.findall("[0-9]{1,9}", text)[:1000]))
