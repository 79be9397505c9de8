"""What the headings of the snapshot and of `top` mean. Other tools have fixed the headings."""

_NUMBER = "as nvidia-smi or ROCm counts here. A job's report uses the job's own numbers."
_UTILIZATION = "Utilization: the share of the time in which the GPU ran anything"
_MEMORY_ACTIVITY = "The share of the time in which its memory was read or written"

OF_SNAPSHOT = {
    "GPU": f"Its number, {_NUMBER}",
    "Util%": f"{_UTILIZATION}.",
    "Mem%": f"{_MEMORY_ACTIVITY}. MemUsed says how full it is.",
    "PCIeTx, PCIeRx": "Data that it sends and receives over PCIe, its link to the host.",
    "NVLTx, NVLRx": "The same over NVLink or XGMI, its links to other GPUs.",
}
OF_SNAPSHOT_SLICE = {"gpuN/instM": "Slice M of GPU N, which MIG has split into smaller GPUs."}

# The fields of `top`, in their order.
OF_GPU_FIELDS = {
    "device": f"The GPU's number, {_NUMBER}",
    "sm_util_pct": f"{_UTILIZATION}, in percent.",
    "mem_util_pct": f"{_MEMORY_ACTIVITY}, in percent. MEM_USED says how full it is.",
    "mem_used": "GPU memory in use.",
    "mem_total": "All its memory.",
    "temp_c": "Temperature, in degrees Celsius.",
    "power_mw": "Power, in milliwatts: 250000 is 250 W.",
    "job": "The jobs that hold it.",
    "user": "Their owners.",
    "mem_reserved": "Memory that the driver keeps for itself.",
    "sm_clock_mhz": "The clock of its cores, in MHz.",
    "mem_clock_mhz": "The clock of its memory, in MHz.",
    "enc_util_pct": "How busy its video encoder is, in percent.",
    "dec_util_pct": "How busy its video decoder is, in percent.",
    "throttle_reasons": "Why its clock is held down, as NVIDIA's bit mask: 0 is not at all, 1 is "
    "idleness, 4 is the power limit, and 32 and 64 are heat.",
    "pcie_tx_kbps": "Data sent over PCIe, its link to the host, in KiB a second.",
    "pcie_rx_kbps": "Data received over PCIe, its link to the host, in KiB a second.",
    "nvlink_tx_kbps": "Data sent to other GPUs over NVLink or XGMI, in KiB a second.",
    "nvlink_rx_kbps": "Data received from other GPUs over NVLink or XGMI, in KiB a second.",
    "ecc_corrected_total": "The count of memory errors that it corrected.",
    "ecc_uncorrected_total": "The count of memory errors that it could not correct.",
    "fan_speed_pct": "The fan's speed, in percent of its highest.",
    "compute_mode": "Who may use it: 0 is any number of processes, 2 is none, and 3 is one.",
    "timestamp_ns": "When it was read, in nanoseconds since 1970.",
    "mem_used_raw": "GPU memory in use, in bytes.",
    "mem_total_raw": "All its memory, in bytes.",
    "mem_reserved_raw": "Memory that the driver keeps for itself, in bytes.",
    "uuid": "An id of its own, which is the same in every job.",
    "name": "Its model.",
    "fault": "What is wrong with it.",
}
OF_PROCESS_FIELDS = {
    "pid": "The process's id.",
    "comm": "The name of the process's program.",
    "job": "Its job.",
    "user": "Its owner.",
    "devices": "The GPUs that the process is on, numbered as under DEVICE.",
    "mem_used": "The GPU memory that it holds.",
    "sm_util_pct_max": "The process's own utilization of its busiest GPU, in percent.",
    "mps": "`client` if it works through NVIDIA's Multi-Process Service, whose server is then "
    "credited with its work.",
    "mem_util_pct_max": "The highest share of the time in which it read or wrote a GPU's memory, "
    "in percent.",
    "gpu_device_primary": "The number of its GPU, or 255 if it is on several.",
    "device_count": "How many GPUs it is on.",
    "timestamp_ns": OF_GPU_FIELDS["timestamp_ns"],
    "mem_used_raw": "The GPU memory that it holds, in bytes.",
}
_PLAIN_FIELDS = ("mem_used", "mem_total", "temp_c", "job", "user", "pid", "name", "fault")


def of_headings(fields: list[str], meanings: dict[str, str]) -> dict[str, str]:
    """Those of `top`'s that do not explain themselves."""
    return {field.upper(): meanings[field] for field in fields if field not in _PLAIN_FIELDS}
