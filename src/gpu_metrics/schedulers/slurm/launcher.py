"""Started by the Prolog: decides whether to measure, binds the GPUs, and becomes the sampler.

python -m gpu_metrics.schedulers.slurm.launcher HOOK_FOLDER
"""

import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gpu_metrics import log
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings, user_name
from gpu_metrics.config.spec import Spec, parse_spec
from gpu_metrics.errors import Failure
from gpu_metrics.files import SCHEMA, make_folder
from gpu_metrics.model.allocation import Allocation, JobRun, Slurmd
from gpu_metrics.sampler.lifeline import slurmd_process
from gpu_metrics.schedulers.slurm.binding import bind
from gpu_metrics.schedulers.slurm.conf import SlurmConf
from gpu_metrics.schedulers.slurm.node_state import RUNS_IN_MEMORY, HookFolder, RunFolder


def launch(hook: HookFolder, environ: Mapping[str, str]) -> None:
    job_id, node = environ["SLURM_JOB_ID"], environ["SLURMD_NODENAME"]
    started_at = _prolog_time(hook)
    spec, notes = _read_flag(environ)
    make_folder(RUNS_IN_MEMORY, 0o700)
    try:
        settings = load_settings()
        if reason := settings.why_unmeasured(spec, environ.get("SLURM_JOB_PARTITION")):
            _decline(hook, reason)
            return
        store = settings.store_spec()
    except (Failure, OSError):
        _decline(hook, "the site's gpu-metrics config has a fault")
        raise

    job = _job_run(environ, settings, spec)
    run = RunFolder(RUNS_IN_MEMORY / f"{job_id}.{node}.{started_at:.3f}")
    allocation = Allocation(
        schema=SCHEMA,
        job=job,
        node=node,
        started_at=started_at,
        simulated=False,
        gpus=[],
        owner={"root_pid": None, "sluid": environ.get("SLURM_JOB_SLUID")},
        notes=notes,
        interval_s=(spec and spec.interval_s) or settings.interval_s,
        store=store,
        spare_folder=str(settings.state_dir / "runs" / run.path.name),
        slurmd=_slurmd(hook, node, environ),
    )
    # If the Epilog has come and gone already, the run simply joins the node's queue.
    with suppress(FileNotFoundError):
        hook.state_link.symlink_to(run.path)
    make_folder(run.path, 0o700)
    run.note_own_process()
    # Written before binding too, so that a job is accounted for even if the driver hangs there.
    run.write_allocation(allocation)

    binding = bind(job, node, environ)
    for problem in {*binding.notes, *(gpu["problem"] for gpu in binding.gpus)} - {None}:
        log.warn(f"job {job_id}: {problem}")
    allocation["gpus"] = binding.gpus
    allocation["notes"] += binding.notes
    run.write_allocation(allocation)
    command = run.command()
    os.execv(command[0], command)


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
    )


def _prolog_time(hook: HookFolder) -> float:
    try:
        return hook.path.stat().st_mtime
    except FileNotFoundError:
        return time.time()


def _read_flag(environ: Mapping[str, str]) -> tuple[Spec | None, list[str]]:
    """The user can set this variable without our plugin, so it is checked again here."""
    if "SPANK_GPU_METRICS" not in environ:
        return None, []
    try:
        return parse_spec(environ["SPANK_GPU_METRICS"]), []
    except Failure as error:
        log.warn(f"job {environ['SLURM_JOB_ID']}: flag ignored: {error}")
        return None, ["The job's --gpu-metrics value was not valid, and was ignored."]


def _decline(hook: HookFolder, reason: str) -> None:
    """For the closing lines of a job that asked for a report, and so that the Epilog is quiet."""
    with suppress(FileNotFoundError):
        hook.declined_file.write_text(reason)


def _job_run(environ: Mapping[str, str], settings: Settings, spec: Spec | None) -> JobRun:
    uid = int(environ["SLURM_JOB_UID"])
    user = environ.get("SLURM_JOB_USER") or user_name(uid)
    report_dir = None
    if settings.wants_report_files(spec):
        chosen = (spec and spec.report_dir) or ""
        # A shell leaves the ~ in report=~/DIR alone.
        if chosen.partition("/")[0] == "~":
            chosen = os.path.expanduser(f"~{user}") + chosen[1:]
        report_dir = str(Path(environ["SLURM_JOB_WORK_DIR"], chosen))
    return JobRun(
        scheduler="slurm",
        cluster=environ["SLURM_CLUSTER_NAME"],
        id=environ["SLURM_JOB_ID"],
        restart=int(environ.get("SLURM_JOB_RESTART_COUNT", 0)),
        user=user,
        uid=uid,
        gid=int(environ["SLURM_JOB_GID"]),
        partition=environ.get("SLURM_JOB_PARTITION"),
        nodes=environ.get("SLURM_JOB_NODELIST")
        or environ.get("SLURM_NODELIST", environ["SLURMD_NODENAME"]),
        report_dir=report_dir,
        work_dir=environ.get("SLURM_JOB_WORK_DIR"),
        array_folder=settings.array_reports == "folder" and not (spec and spec.report_dir),
    )


if __name__ == "__main__":
    with log.failure_logged(f"job {os.environ.get('SLURM_JOB_ID')} is not measured"):
        launch(HookFolder(Path(sys.argv[1])), os.environ)
