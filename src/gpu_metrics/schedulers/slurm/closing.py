"""The few lines at the end of a job's output. hooks/closing runs this for the SPANK plugin.

python -m gpu_metrics.schedulers.slurm.closing node JOB HOOK_FOLDER
    As root on the batch script's node, before the Epilog: only that node is covered.
python -m gpu_metrics.schedulers.slurm.closing client JOB PARTITION
    As the user, in srun or salloc after the job has ended: every node, from the store.
"""

import os
import sys
from pathlib import Path

from gpu_metrics.base import clock, log
from gpu_metrics.base.waiting import wait_until
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.config.spec import Spec
from gpu_metrics.finish.outcome import Outcome
from gpu_metrics.model.merge import merge, newest_per_node
from gpu_metrics.model.summary import JobFacts, from_rfc3339
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.query.slurm.search import folders_to_search
from gpu_metrics.query.stored import find_run
from gpu_metrics.report.render import render_closing_lines
from gpu_metrics.sampler.folder import READ_NOW, SamplerFolder
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.node_state import HookFolder

WAIT_S = 3.0
POLL_S = 0.03


def from_sampler(job_id: str, hook: HookFolder) -> str:
    deadline_s = clock.monotonic_s() + WAIT_S
    sampler = SamplerFolder(hook.state_link)
    stale = sampler.read_checkpoint()
    stale_at = stale["updated_at"] if stale else 0
    hook.tell_sampler(READ_NOW)

    def declined() -> str:
        return hook.declined_file.read_text().strip() if hook.declined_file.exists() else ""

    def is_fresh() -> bool:
        part = sampler.read_checkpoint()
        return bool(part and part["updated_at"] > max(part["measured_from"], stale_at))

    wait_until(lambda: bool(declined()) or is_fresh(), deadline_s, POLL_S)
    if reason := declined():
        return _not_measured(job_id, reason)
    part = sampler.read_checkpoint()
    outcome = Outcome(merge([part], JobFacts(), final=False), [part]) if part else None
    return _lines(job_id, outcome, load_settings())


def from_store(job_id: str, partition: str) -> str:
    settings = load_settings()
    if reason := settings.why_unmeasured(Spec(), partition):
        return _not_measured(job_id, reason)
    deadline_s = clock.monotonic_s() + WAIT_S
    while True:
        run = find_run(folders_to_search(settings, own_only=True), job_id)
        outcome = None
        if isinstance(run, list):
            outcome = Outcome(merge(run, JobFacts(), final=False), newest_per_node(run))
        elif run:
            outcome = Outcome(run.summary, run.sources()[0])
        if (
            outcome
            and from_rfc3339(outcome.summary["updated_at"]) < clock.epoch_s() - MAX_CLOCK_SKEW_S
        ):
            outcome = None  # An earlier job with this id.
        if (outcome and _is_whole(outcome)) or clock.monotonic_s() > deadline_s:
            return _lines(job_id, outcome, settings)
        clock.sleep(POLL_S)


def _is_whole(outcome: Outcome) -> bool:
    summary, parts = outcome
    all_are_in = not summary["nodes"]["missing"] and all(part["final"] for part in parts)
    return summary["final"] or all_are_in


def _lines(job_id: str, outcome: Outcome | None, settings: Settings) -> str:
    if outcome and any(part["updated_at"] > part["measured_from"] for part in outcome.parts):
        return render_closing_lines(job_id, *outcome, settings)
    return f"gpu-metrics: no figures yet; for the report, run: gpu-metrics show {job_id}\n"


def _not_measured(job_id: str, reason: str) -> str:
    return f"gpu-metrics: job {job_id} was not measured: {reason}\n"


if __name__ == "__main__":
    with log.failure_logged(f"job {sys.argv[2]}: no closing lines"):
        if sys.argv[1] == "node":
            print(from_sampler(sys.argv[2], HookFolder(Path(sys.argv[3]))), end="")
        else:
            commands.use_cluster(os.environ.get("SLURM_CLUSTERS"))
            print(from_store(sys.argv[2], sys.argv[3]), end="")
