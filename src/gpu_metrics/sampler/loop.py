"""Read, checkpoint, sleep, until told to stop."""

import itertools
from contextlib import ExitStack, closing, suppress

from gpu_metrics.base import log
from gpu_metrics.config.duration import MAX_INTERVAL_S
from gpu_metrics.devices.gpu import GpuReader
from gpu_metrics.devices.registry import opened_gpus
from gpu_metrics.host.watch import HostSource
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.sampler import mps
from gpu_metrics.sampler.candidates import candidates
from gpu_metrics.sampler.checkpoints import Checkpoints
from gpu_metrics.sampler.control import ControlPipe
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.sampler.link import SchedulerLink
from gpu_metrics.sampler.marks_pipe import MarksPipe
from gpu_metrics.sampler.node import NodeRecorder
from gpu_metrics.sampler.share import until_next_look_s

FIRST_SLEEP_S = 0.3
# Its square multiples never repeat, and their sums wander, so polls cannot keep step with a load.
_GOLDEN_RATIO = 0.6180339887


def sample(
    folder: SamplerFolder,
    allocation: Allocation,
    link: SchedulerLink,
    control: ControlPipe,
    host: HostSource | None,
) -> None:
    checkpoints = Checkpoints(allocation, folder)
    link.before_first_reading(folder)
    with ExitStack() as stack:
        marks = None
        # A hook from an earlier release may have made none.
        with suppress(OSError):
            marks = stack.enter_context(closing(MarksPipe(folder.marks_pipe)))
        node = NodeRecorder(allocation, open_gpus(allocation, stack), link, host, marks)
        cutter, now_s = node.read_first(), node.age_s()
        checkpoints.save_if_due(node, now_s)
        cutter.add_straddling_steps()
        link.after_first_reading()
        for wakes in itertools.count():
            woken_by = control.sleep(_sleep_s(allocation, node, now_s, wakes))
            if woken_by in ("stop", "signal"):
                break
            now_s = node.read(is_last=woken_by == "request")
            checkpoints.save_if_due(node, now_s, is_requested=woken_by == "request")
        node.read_last()
        checkpoints.save_last(node, final=woken_by == "stop" or link.signal_ends_job)
    if not checkpoints.close() or mps.is_any_reader_stuck() or node.is_host_stuck():
        # A thread that is stuck in the kernel can keep this process from dying.
        control.release()


def _sleep_s(allocation: Allocation, node: NodeRecorder, age_s: float, wakes: int) -> float:
    period_s = allocation["interval_s"]
    if node.needs_polling():
        period_s = 0.5 + wakes**2 * _GOLDEN_RATIO % 1
    if node.has_shared_gpu():
        period_s = min(period_s, until_next_look_s())
    # The driver promises to keep its samples for no longer.
    period_s = min(period_s, max(MAX_INTERVAL_S - node.since_full_reading_s(), FIRST_SLEEP_S))
    # Memory is known only at a reading, so a young job is read often enough to catch its peak.
    return min(period_s, max(age_s / 2, FIRST_SLEEP_S))


def open_gpus(allocation: Allocation, stack: ExitStack) -> dict[str, GpuReader]:
    """Open what can be opened, and note the problem on the rest."""
    wanted = {held["uuid"]: held for held in candidates(allocation) if held["uuid"]}
    readers, problems = stack.enter_context(opened_gpus(wanted))
    for uuid, problem in problems.items():
        wanted[uuid]["problem"] = problem
    for problem in set(problems.values()):
        log.warn(f"job {allocation['job']['id']}: a GPU is not measured: {problem}")
    return readers
