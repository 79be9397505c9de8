"""A run, as a hook's variables describe it."""

import os
from collections.abc import Mapping
from pathlib import Path

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings, user_name
from gpu_metrics.config.spec import Spec, parse_spec
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import Allocation, JobRun


def read_flag(environ: Mapping[str, str]) -> tuple[Spec | None, list[str]]:
    """With notes. The user can set this variable without our plugin, so it is checked again."""
    if "SPANK_GPU_METRICS" not in environ:
        return None, []
    try:
        return parse_spec(environ["SPANK_GPU_METRICS"]), []
    except Failure as error:
        log.warn(f"job {environ['SLURM_JOB_ID']}: flag ignored: {error}")
        return None, ["The job's --gpu-metrics value was not valid, and was ignored."]


def unbound_allocation(
    environ: Mapping[str, str], settings: Settings, spec: Spec | None, started_at: float
) -> Allocation:
    return Allocation(
        schema=formats.ALLOCATION.version,
        job=_job_run(environ, settings, spec),
        node=environ["SLURMD_NODENAME"],
        started_at=started_at,
        simulated=False,
        gpus=[],
        numbered_gpus=None,
        owner={"root_pid": None, "sluid": environ.get("SLURM_JOB_SLUID")},
        notes=[],
        interval_s=(spec and spec.interval_s) or settings.interval_s,
        store=settings.store_spec(),
        spare_folder=None,
        cpus=None,
        stall_limits=None,
        slurmd=None,
    )


def _job_run(environ: Mapping[str, str], settings: Settings, spec: Spec | None) -> JobRun:
    uid = int(environ["SLURM_JOB_UID"])
    user = environ.get("SLURM_JOB_USER")
    # That is Slurm's name for a user whom it cannot look up.
    user = user if user and user != "nobody" else user_name(uid)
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
        report_dir=_report_dir(environ, user, spec) if settings.wants_report_files(spec) else None,
        work_dir=environ.get("SLURM_JOB_WORK_DIR"),
        array_folder=settings.array_reports == "folder" and not (spec and spec.report_dir),
    )


def _report_dir(environ: Mapping[str, str], user: str, spec: Spec | None) -> str:
    """It begins with ~ if this node does not know the user's home."""
    chosen = (spec and spec.report_dir) or ""
    # A shell leaves the ~ in report=~/DIR alone.
    if chosen.partition("/")[0] != "~":
        return str(Path(environ["SLURM_JOB_WORK_DIR"], chosen))
    home = os.path.expanduser(f"~{user}")
    return chosen if home.startswith("~") else str(Path(home + chosen[1:]))
