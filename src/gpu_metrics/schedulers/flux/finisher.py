"""Started by the supervisor after the last task: puts this node's part in the job's KVS.

python -m gpu_metrics.schedulers.flux.finisher FOLDER JOB_ID SHELL_RANK ENDING CPU_TICKS

ENDING is the tasks' worst wait status, `lost` if the shell died, or `unknown`.
"""

import os
import signal
import sys
from pathlib import Path

from gpu_metrics.base import clock, log
from gpu_metrics.base.waiting import wait_until
from gpu_metrics.model import formats
from gpu_metrics.model.part import NodePart
from gpu_metrics.sampler.unmeasured import unmeasured_part
from gpu_metrics.schedulers.flux import ids
from gpu_metrics.schedulers.flux.folder import NodeFolder
from gpu_metrics.schedulers.flux.instance import Instance, connected
from gpu_metrics.schedulers.flux.job import FluxJob
from gpu_metrics.schedulers.flux.record import KvsEntry, entry_name, put_entry
from gpu_metrics.store.layout import file_name
from gpu_metrics.store.open_runs import CHECKPOINT, OpenRun

SAMPLER_WAIT_S = 3.0
PEERS_WAIT_S = 5.0
DEADLINE_S = 20
# In the KVS, by a first node that goes ahead without some parts.
MERGING, MERGED = "merging", "merged"


def finish(folder: NodeFolder, job_id: int, shell_rank: int, ending: str, cpu_ticks: str) -> None:
    stopped_s = clock.monotonic_s()
    wait_until(folder.is_decided, stopped_s + PEERS_WAIT_S)
    if not folder.allocation_file.exists():
        sys.stdout.buffer.write(folder.declined_text())
        return
    with connected() as instance:
        # From now, since an instant job's sampler may only just be starting.
        part = _last_part(folder, clock.monotonic_s() + SAMPLER_WAIT_S)
        job = instance.job(job_id)
        node = job.nodes[shell_rank]
        entry = KvsEntry(
            schema=formats.FLUX_ENTRY.version,
            part=part,
            wait_status=int(ending) if ending.isdecimal() else None,
            shell_died=ending == "lost",
            cpu_used_s=int(cpu_ticks) / os.sysconf("SC_CLK_TCK") if cpu_ticks else None,
        )
        put_entry(instance, node, entry)
        if node == job.gpu_nodes[0]:
            _merge_as_first(instance, job, part, stopped_s + PEERS_WAIT_S)
        elif MERGING in instance.call("names"):
            _merge_as_latecomer(instance, job, part, stopped_s + PEERS_WAIT_S)
    if store := folder.read_allocation()["store"]:
        open_run = OpenRun.of(part["job"], store)
        open_run.remove([file_name(part["node"]) + CHECKPOINT])
        open_run.remove_if_empty()


def _last_part(folder: NodeFolder, deadline_s: float) -> NodePart:
    wait_until(lambda: bool((part := folder.read_checkpoint()) and part["final"]), deadline_s)
    return folder.read_checkpoint() or unmeasured_part(folder.read_allocation())


def _all_are_in(instance: Instance, job: FluxJob) -> bool:
    return set(instance.call("names")).issuperset(map(entry_name, job.gpu_nodes))


def _merge_as_first(instance: Instance, job: FluxJob, own: NodePart, deadline_s: float) -> None:
    # Not at the top: the job waits for every node's finisher, and only this one renders.
    from gpu_metrics.finish.flux_node import finish_flux_job

    if wait_until(lambda: _all_are_in(instance, job), deadline_s):
        finish_flux_job(instance, job.id, own, closes_output=True)
        return
    # Marked before the parts are read: a part that comes too late for that sees the mark.
    instance.call("put", MERGING, "1")
    try:
        finish_flux_job(instance, job.id, own, closes_output=True)
    finally:
        instance.call("put", MERGED, "1")


def _merge_as_latecomer(instance: Instance, job: FluxJob, own: NodePart, deadline_s: float) -> None:
    """After the first node, so that its partial result cannot replace this one."""
    if _all_are_in(instance, job):
        from gpu_metrics.finish.flux_node import finish_flux_job

        wait_until(lambda: MERGED in instance.call("names"), deadline_s)
        finish_flux_job(instance, job.id, own, closes_output=False)


if __name__ == "__main__":
    signal.alarm(DEADLINE_S)
    with log.failure_logged(f"job {sys.argv[2]} has no summary from this node"):
        path, job_text, rank_text, *rest = sys.argv[1:]
        finish(NodeFolder(Path(path)), ids.decode(job_text) or 0, int(rank_text), *rest)
