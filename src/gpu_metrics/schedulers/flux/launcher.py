"""Started by the supervisor: decides whether to measure, binds the GPUs, and becomes the sampler.

python -m gpu_metrics.schedulers.flux.launcher FOLDER JOB_ID SHELL_RANK WISH

WISH is `none` for a job without the option, `off`, or `other`.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base import log, proc
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.text import readable
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings, personal_store
from gpu_metrics.config.spec import Spec
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import Allocation, unidentified_gpu
from gpu_metrics.sampler.control import exit_soon_after_hangup
from gpu_metrics.schedulers.flux import ids
from gpu_metrics.schedulers.flux.binding import bind
from gpu_metrics.schedulers.flux.folder import NodeFolder
from gpu_metrics.schedulers.flux.instance import Instance, connected
from gpu_metrics.schedulers.flux.job import FluxJob, ShellNode
from gpu_metrics.schedulers.flux.option import spec_of
from gpu_metrics.schedulers.flux.record import STORE_KEY, post_status
from gpu_metrics.schedulers.launching import become_sampler, site_stall_limits

# From the shell plugin.
_OWN_PIPE_VARIABLE = "GPU_METRICS_OWN_MARKS"


def launch(folder: NodeFolder, job_id: int, shell_rank: int, wish: str) -> None:
    if _is_plainly_unmeasured(wish):
        folder.decline("")
        return
    started_at = folder.path.stat().st_mtime
    with connected() as instance:
        job = instance.job(job_id)
        node = job.nodes[shell_rank]
        allocation = _decide(instance, folder, job, node, started_at)
        given_gpus = instance.broker_environ.get("CUDA_VISIBLE_DEVICES")
    if allocation is None:
        return
    if marks_pipe := os.environ.get(_OWN_PIPE_VARIABLE):
        folder.marks_pipe.symlink_to(marks_pipe)
    # Written before binding too, so that a job is accounted for even if the driver hangs there.
    folder.write_allocation(allocation)
    order = os.environ.get("CUDA_DEVICE_ORDER")
    allocation["gpus"], allocation["numbered_gpus"] = bind(node.gpu_ids, given_gpus, order)
    folder.write_allocation(allocation)
    become_sampler(folder)


def _is_plainly_unmeasured(wish: str) -> bool:
    with suppress(Failure, OSError):
        settings = load_settings()._replace(partitions=None)
        spec = Spec(off=True) if wish == "off" else None
        return wish != "other" and bool(settings.why_unmeasured(spec, None))
    return False


def _decide(
    instance: Instance, folder: NodeFolder, job: FluxJob, node: ShellNode, started_at: float
) -> Allocation | None:
    is_first = node == job.gpu_nodes[0]
    spec, notes = None, []
    try:
        spec = spec_of(job.option)
    except Failure as failure:
        notes = [f"The job's option was ignored: {failure}."] if is_first else []
    try:
        settings = load_settings()
        reason = settings.why_unmeasured(spec, job.queue)
    except (Failure, OSError) as error:
        reason = describe(error)
        log.warn(f"job {job.facts.display_id} is not measured: {reason}")
    if reason:
        is_told = is_first and spec and not spec.off
        if is_told:
            post_status(instance, job, "off")
        folder.decline(f"job {job.facts.display_id} was not measured: {reason}" if is_told else "")
        return None
    if is_first:
        post_status(instance, job, "measuring")
        instance.call("put", STORE_KEY, readable(personal_store()["root"]))
    return Allocation(
        schema=formats.ALLOCATION.version,
        job=job.run(os.getgid(), _report_dir(job, settings, spec)),
        node=node.name,
        started_at=started_at,
        simulated=False,
        gpus=[unidentified_gpu("the driver did not answer in time") for _ in node.gpu_ids],
        owner={"root_pid": _job_shell_pid(), "sluid": None},
        notes=notes,
        interval_s=(spec and spec.interval_s) or settings.interval_s,
        store=personal_store(),
        numbered_gpus=None,
        spare_folder=None,
        cpus=node.core_count,
        stall_limits=site_stall_limits(settings),
        slurmd=None,
    )


def _job_shell_pid() -> int:
    supervisor = proc.stat_of(os.getppid())
    # A shell that has died leaves process 1 as the parent, and all descend from that.
    return supervisor.parent_pid if supervisor and supervisor.parent_pid > 1 else os.getpid()


def _report_dir(job: FluxJob, settings: Settings, spec: Spec | None) -> str | None:
    if not settings.wants_report_files(spec):
        return None
    return str(Path(job.work_dir, os.path.expanduser((spec and spec.report_dir) or "")))


if __name__ == "__main__":
    exit_soon_after_hangup()
    node_folder = NodeFolder(Path(sys.argv[1]))
    try:
        launch(node_folder, ids.decode(sys.argv[2]) or 0, int(sys.argv[3]), sys.argv[4])
    except Exception as error:
        problem = f"job {sys.argv[2]} is not measured on this node: {describe(error)}"
        log.warn(problem)
        node_folder.decline(problem)
