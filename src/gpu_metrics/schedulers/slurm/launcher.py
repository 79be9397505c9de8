"""Started by the Prolog: decides whether to measure, binds the GPUs, and becomes the sampler.

python -m gpu_metrics.schedulers.slurm.launcher HOOK_FOLDER
"""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base import clock, log
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import make_folder
from gpu_metrics.config.reader import load_settings
from gpu_metrics.schedulers.launching import become_sampler, site_stall_limits
from gpu_metrics.schedulers.slurm.binding import bind, is_told_of_gpus
from gpu_metrics.schedulers.slurm.client.conf import SlurmConf
from gpu_metrics.schedulers.slurm.client.gres import job_gres
from gpu_metrics.schedulers.slurm.hook_run import read_flag, unbound_allocation
from gpu_metrics.schedulers.slurm.node_state import RUNS_IN_MEMORY, HookFolder, RunFolder, run_name
from gpu_metrics.schedulers.slurm.slurmd_watch import Slurmd, slurmd_process
from gpu_metrics.store.declined import note_declined


def launch(hook: HookFolder, environ: Mapping[str, str]) -> None:
    job_id, node = environ["SLURM_JOB_ID"], environ["SLURMD_NODENAME"]
    started_at = _prolog_time(hook)
    make_folder(RUNS_IN_MEMORY, 0o700)
    gres = None
    if not is_told_of_gpus(environ):
        gres = job_gres(job_id)
        if not (gres and gres.by_node.get(node, gres.whole_job).has_gpus):
            with suppress(FileNotFoundError):
                hook.gpuless_mark.write_text("by the controller's word" if gres else "")
            return

    spec, notes = read_flag(environ)
    try:
        settings = load_settings()
        if reason := settings.why_unmeasured_by_site(environ.get("SLURM_JOB_PARTITION")):
            _decline(hook, reason)
            return
        allocation = unbound_allocation(environ, settings, spec, started_at)
    except (Failure, OSError):
        with suppress(FileNotFoundError):
            hook.broken_mark.touch()
        _decline(hook, "the site's gpu-metrics config has a fault")
        raise
    job, store = allocation["job"], settings.store_spec()
    if choice := settings.why_unmeasured_by_owner(spec):
        _decline(hook, choice)
        # The Epilog waits for the lock on this, and the store may hang.
        os.close(sys.stdin.fileno())
        with log.failure_logged(f"job {job_id}: the store is not told that {choice}"):
            note_declined(job, store, started_at, choice)
        return

    run = RunFolder(RUNS_IN_MEMORY / run_name(job_id, node, started_at))
    allocation["notes"], allocation["stall_limits"] = notes, site_stall_limits(settings)
    allocation["spare_folder"] = str(settings.state_dir / "runs" / run.path.name)
    allocation["slurmd"] = _slurmd(hook, node, environ)
    # If the Epilog has come and gone already, the run simply joins the node's queue.
    with suppress(FileNotFoundError):
        hook.state_link.symlink_to(run.path)
    make_folder(run.path, 0o700)
    run.note_own_process()
    with log.failure_logged(f"job {job_id}: its phases are not measured"):
        if hook.path.exists():
            hook.make_marks_pipe(job["uid"])
            run.marks_pipe.symlink_to(hook.marks_pipe)
    # Written before binding too, so that a job is accounted for even if the driver hangs there.
    run.write_allocation(allocation)

    binding = bind(job, node, environ, gres)
    for problem in {*binding.notes, *(gpu["problem"] for gpu in binding.gpus)} - {None}:
        log.warn(f"job {job_id}: {problem}")
    allocation["gpus"], allocation["numbered_gpus"] = binding.gpus, binding.numbered_gpus
    allocation["notes"] += binding.notes
    if allocation["slurmd"]:
        allocation["slurmd"]["gpu_positions"] = binding.positions
    run.write_allocation(allocation)
    become_sampler(run)


def _slurmd(hook: HookFolder, node: str, environ: Mapping[str, str]) -> Slurmd | None:
    try:
        conf = SlurmConf(Path(environ["SLURM_CONF"]))
    except (KeyError, Failure, OSError):
        return None

    def path(key: str, default: str) -> str:
        setting = conf.last(key)
        host = os.uname().nodename.partition(".")[0]
        return (setting.value if setting else default).replace("%n", node).replace("%h", host)

    pid_file = path("SlurmdPidFile", "/var/run/slurmd.pid")
    module = "gpu_metrics.schedulers.slurm.orphans"
    return Slurmd(
        spool_dir=path("SlurmdSpoolDir", "/var/spool/slurmd"),
        pid_file=pid_file,
        pid=slurmd_process(pid_file),
        orphan_command=[sys.executable, "-I", "-m", module, str(hook.path)],
        gpu_positions=None,
    )


def _prolog_time(hook: HookFolder) -> float:
    try:
        return (hook.path / "group").stat().st_mtime
    except FileNotFoundError:
        return clock.epoch_s()


def _decline(hook: HookFolder, reason: str) -> None:
    """For the closing lines of a job that asked for a report, and so that the Epilog is quiet."""
    hook.remove_marks_pipe()
    with suppress(FileNotFoundError):
        hook.declined_file.write_text(reason)


if __name__ == "__main__":
    with log.failure_logged(f"job {os.environ.get('SLURM_JOB_ID')} is not measured"):
        launch(HookFolder(Path(sys.argv[1])), os.environ)
