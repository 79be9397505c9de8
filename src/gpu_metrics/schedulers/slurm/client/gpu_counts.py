"""How many GPUs a job has or asks for, by its row in squeue.

Slurm's own total, the TRES gres/gpu, is there only if AccountingStorageTRES lists it, and for a
pending job it assumes one node where the job named no number. So the request is read as well.
"""

from gpu_metrics.schedulers.slurm.client import fields
from gpu_metrics.schedulers.slurm.client.request import gres_items

GPU_COUNT_FIELDS = (
    *("tres-per-job", "tres-per-node", "tres-per-task", "tres-per-socket", "tres-alloc"),
    *("State", "NumNodes", "NumTasks", "Sockets", "OverSubscribe"),
)
_NO_VAL = 0xFFFFFFFE

Printed = dict[str, str]


def gpus_in_all(row: Printed) -> int | None:
    """What the whole job holds, or at least needs while it is pending."""
    tres = fields.tres(row["tres-alloc"])
    if row["State"] != "PENDING" and "gres/gpu" in tres:
        return fields.gpus(tres)
    asked = _asked_in_all(row)
    if row["State"] == "PENDING" and asked:
        return asked
    return max(fields.gpus(tres), asked or 0) or asked


def gpus_requested(row: Printed) -> int | None:
    """For each node where the job asked so, and otherwise for the whole job."""
    if per_node := _asked(row, "node"):
        return per_node
    if _asked(row, "job") or _asked(row, "task"):
        return _asked_in_all(row)
    # An exclusive job is given its nodes' GPUs unasked.
    if row["OverSubscribe"] == "NO" and row["State"] != "PENDING" and not _asked(row, "socket"):
        return 0
    # Only the total shows what came of --gpus-per-socket or --ntasks-per-gpu.
    return gpus_in_all(row)


def _asked(row: Printed, unit: str) -> int:
    return fields.gres_gpus(",".join(gres_items(row[f"tres-per-{unit}"])))


def _asked_in_all(row: Printed) -> int | None:
    def times(count: int | None, name: str) -> int | None:
        factor = fields.count(row[name])
        return count * factor if count and factor and factor != _NO_VAL else None

    if per_job := _asked(row, "job"):
        return per_job
    if per_node := _asked(row, "node"):
        return times(per_node, "NumNodes")
    if per_task := _asked(row, "task"):
        return times(per_task, "NumTasks")
    if per_socket := _asked(row, "socket"):
        # --sockets-per-node is a minimum, and squeue does not tell how many the job got.
        is_pending = row["State"] == "PENDING"
        return times(times(per_socket, "Sockets"), "NumNodes") if is_pending else None
    return 0
