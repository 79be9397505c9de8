"""The best account that a sampler left on its node, however it ended."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import Damaged
from gpu_metrics.base.waiting import in_time
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.model.part import NodePart
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.sampler.unmeasured import unmeasured_part
from gpu_metrics.schedulers.slurm.node_state import DISK_TIMEOUT_S, RUNS_IN_MEMORY, RunFolder
from gpu_metrics.schedulers.slurm.slurmd_watch import slurmd_process


def last_part(run: RunFolder, allocation: Allocation, warn: Callable[[str], None]) -> NodePart:
    """`warn` gets one line if the run did not end as it should."""
    part = _best_checkpoint(run, allocation) or unmeasured_part(allocation)
    job = f"job {run.job_id}"
    if run.orphaned_mark.exists():
        part["outlived_job"] = True
        warn(f"{job}: no Epilog came to stop its sampler; the figures are cut at the job's end")
    elif not part["final"]:
        warn(f"{job}: {_cause(run, allocation)}; its last checkpoint is used")
    return part


def log_survived_restart(part: NodePart, allocation: Allocation) -> None:
    if part["final"] and not part["outlived_job"] and _slurmd_was_restarted(allocation):
        job = f"job {part['job']['id']}"
        log.inform(f"{job}: slurmd was restarted while it ran; no figures were lost")


def _best_checkpoint(run: RunFolder, allocation: Allocation) -> NodePart | None:
    parts = [_intact_checkpoint(run)]
    # The spare is newer where /run was full.
    if (spare := allocation["spare_folder"]) and not (parts[0] and parts[0]["final"]):
        folder = SamplerFolder(Path(spare))
        with suppress(Failure, OSError):
            parts.append(in_time(lambda: _intact_checkpoint(folder), DISK_TIMEOUT_S, spare))
    return max(filter(None, parts), key=lambda p: (p["final"], p["updated_at"]), default=None)


def _intact_checkpoint(folder: SamplerFolder) -> NodePart | None:
    """A power cut can leave an empty file. One of a newer format still raises, and so is kept."""
    with suppress(Damaged):
        return folder.read_checkpoint()
    return None


def _cause(run: RunFolder, allocation: Allocation) -> str:
    if run.overdue_mark.exists():
        return "the sampler hung, as in a driver call, and was killed"
    if allocation["spare_folder"] and run.path.parent != RUNS_IN_MEMORY:
        return "this node went down while it ran"
    if _slurmd_was_restarted(allocation):
        return "the sampler died, and slurmd was restarted: its unit needs KillMode=process"
    return "the sampler was killed or died"


def _slurmd_was_restarted(allocation: Allocation) -> bool:
    slurmd = allocation["slurmd"]
    return bool(slurmd and slurmd["pid"] and slurmd_process(slurmd["pid_file"]) != slurmd["pid"])
