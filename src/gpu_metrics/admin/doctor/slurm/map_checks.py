"""Doctor's checks of the way from Slurm's numbers to this node's GPUs."""

from collections.abc import Iterator

from gpu_metrics.admin.doctor.result import CheckResult, failed, noted, passed
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.files import make_folder
from gpu_metrics.base.waiting import in_time
from gpu_metrics.schedulers.slurm.client.conf import SlurmConf
from gpu_metrics.schedulers.slurm.device_files import gpus_behind
from gpu_metrics.schedulers.slurm.device_list import DeviceList, device_list
from gpu_metrics.schedulers.slurm.node_state import HOOK_ROOT, NODE_FOLDER
from gpu_metrics.schedulers.slurm.numbering import constrains_devices, misnumbered

TIMEOUT_S = 10
_REMEDY = "Give each GPU its File= in gres.conf, or use AutoDetect, to fit the node's Gres=."


def check_map(conf: SlurmConf, node: str) -> Iterator[CheckResult]:
    try:
        make_folder(HOOK_ROOT, 0o700)
        make_folder(NODE_FOLDER, 0o700)
        listed = device_list(conf, node, keep=False)
        yield from in_time(lambda: list(_results(conf, node, listed)), TIMEOUT_S, "the driver")
    except (Failure, OSError) as error:
        yield failed("map", describe(error), _REMEDY)


def _results(conf: SlurmConf, node: str, listed: DeviceList) -> Iterator[CheckResult]:
    for position, gpu in enumerate(listed.gpus):
        text = f"Slurm's GPU {position} on {node} is {','.join(gpu['files'])}"
        for bound in gpus_behind(gpu["files"]):
            if bound["uuid"]:
                yield passed("map", f"{text}: {bound['uuid']}")
            else:
                yield failed("map", f"{text}: {bound['problem']}", _REMEDY)
    if not constrains_devices(conf) and (leads_to := misnumbered(listed)):
        given, numbered = next(iter(leads_to.items()))
        yield noted(
            "gpu-order",
            f"CUDA numbers the GPUs of {node} in another order than Slurm, and no device cgroup "
            f"holds a job to its own: one that is given {given} works on {numbered}, unless Slurm "
            "names GPUs to it by UUID. Its report follows its processes, and says so",
            "Set ConstrainDevices=yes in cgroup.conf, with TaskPlugin=task/cgroup. Or list every "
            "GPU in gres.conf in PCI order, or use AutoDetect=nvml.",
        )
