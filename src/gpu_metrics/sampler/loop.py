"""Read, checkpoint, sleep, until told to stop."""

import time
from contextlib import ExitStack

from gpu_metrics import log
from gpu_metrics.devices.gpu import DriverError, Gpu
from gpu_metrics.devices.nvidia import driver
from gpu_metrics.devices.nvidia.card import NvidiaGpu
from gpu_metrics.devices.simulated import SimulatedGpu
from gpu_metrics.errors import describe
from gpu_metrics.files import to_json, write_atomically
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.sampler.account import Account
from gpu_metrics.sampler.control import Control
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.sampler.publisher import Publisher

FIRST_SLEEP_S = 0.3
MAX_CHECKPOINT_GAP_S = 20.0
# Multiples of the golden ratio never repeat, so polls cannot fall into step with a load.
_GOLDEN_RATIO = 0.6180339887


def sample(folder: SamplerFolder, control: Control) -> None:
    allocation = folder.read_allocation()
    publisher = Publisher(allocation, allocation["store"]) if allocation["store"] else None
    with ExitStack() as open_gpus:
        account = Account(allocation, _open_gpus(allocation, open_gpus))
        _read_until_stopped(account, allocation, folder, control, publisher)
        write_atomically(
            folder.checkpoint_file, to_json(account.part(final=True)), 0o600, sync=False
        )
    control.release()
    if publisher:
        publisher.finish(timeout_s=2)


def _read_until_stopped(
    account: Account,
    allocation: Allocation,
    folder: SamplerFolder,
    control: Control,
    publisher: Publisher | None,
) -> None:
    origin_s = time.monotonic()
    checkpoint_due_s = 0.0
    has_warned = False
    woken_by, wakes = "timer", 0
    while True:
        now_s = time.monotonic() - origin_s
        account.read(now_s)
        if woken_by == "stop":
            return
        publishing = publisher if publisher and publisher.is_due(now_s) else None
        if woken_by == "request" or now_s >= checkpoint_due_s or publishing:
            # A crash then loses a twentieth of the job at most, and a long job pays little.
            checkpoint_due_s = now_s + min(now_s / 20, MAX_CHECKPOINT_GAP_S)
            part_json = to_json(account.part(final=False))
            if publishing:
                publishing.publish(part_json, now_s)
            try:
                write_atomically(folder.checkpoint_file, part_json, 0o600, sync=False)
            except OSError as error:
                if not has_warned:
                    log.warn(f"job {allocation['job']['id']}: no checkpoint: {describe(error)}")
                has_warned = True
        wakes += 1
        woken_by = control.sleep(_sleep_s(allocation, account, now_s, wakes))


def _sleep_s(allocation: Allocation, account: Account, age_s: float, wakes: int) -> float:
    period_s = allocation["interval_s"]
    if account.needs_polling():
        period_s = 0.6 + 0.8 * (wakes * _GOLDEN_RATIO % 1)
    # Memory is known only at a reading, so a young job is read often enough to catch its peak.
    return min(period_s, max(age_s / 2, FIRST_SLEEP_S))


def _open_gpus(allocation: Allocation, stack: ExitStack) -> dict[str | None, Gpu]:
    """Open what can be opened, and note the problem on the rest."""
    wanted = {held["uuid"]: held for held in allocation["gpus"] if held["uuid"]}
    if allocation["simulated"]:
        return {uuid: SimulatedGpu(uuid) for uuid in wanted}
    gpus: dict[str | None, Gpu] = {}
    try:
        if wanted:
            stack.enter_context(driver.session())
    except DriverError as error:
        problems = dict.fromkeys(wanted, str(error))
    else:
        problems = {}
        for uuid in wanted:
            try:
                gpus[uuid] = NvidiaGpu(uuid)
                stack.callback(gpus[uuid].close)
            except DriverError as error:
                problems[uuid] = str(error)
    for uuid, problem in problems.items():
        wanted[uuid]["problem"] = problem
    for problem in set(problems.values()):
        log.warn(f"job {allocation['job']['id']}: a GPU is not measured: {problem}")
    return gpus
