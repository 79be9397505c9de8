"""NVIDIA, as a vendor. pynvml is slow to load, and a job's first reading waits for its binding."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from gpu_metrics.base.waiting import NoAnswer, in_time
from gpu_metrics.devices.failed import FailedGpu
from gpu_metrics.devices.gpu import DriverError, GpuReader
from gpu_metrics.devices.meter import LiveMeter
from gpu_metrics.devices.nvidia import lookup, procfs, visibility
from gpu_metrics.devices.survey import DeviceSurvey, DriverRecording
from gpu_metrics.devices.vendor import DriverRemark, FoundGpu, FoundGpus, Vendor


class Nvidia(Vendor):
    name = "NVIDIA"
    article = "an"
    driver_remedy = "Mend the driver until `nvidia-smi` works."
    kubernetes_domain = "nvidia.com"
    visibility_variables = ("CUDA_VISIBLE_DEVICES",)
    runtime_takes_uuids = True
    can_survey = True

    def session(self, uuids: Sequence[str]) -> AbstractContextManager[None]:
        from gpu_metrics.devices.nvidia.opening import session_for

        return session_for(uuids)

    def open_reader(self, uuid: str) -> GpuReader:
        from gpu_metrics.devices.nvidia.card import NvidiaGpu
        from gpu_metrics.devices.nvidia.opening import GpuFailed

        try:
            return NvidiaGpu(uuid)
        except GpuFailed as failure:
            return FailedGpu(str(failure))

    def started(self) -> AbstractContextManager[None]:
        from gpu_metrics.devices.nvidia import driver

        return driver.session()

    def list_gpus(self) -> FoundGpus:
        from gpu_metrics.devices.nvidia.inventory import list_cards

        return [card.as_found() if card else None for card in list_cards()]

    def visible_uuids(self, gpus: FoundGpus, environ: Mapping[str, str]) -> list[str]:
        return visibility.visible_uuids(gpus, environ)

    def numbers(self, gpus: FoundGpus, environ: Mapping[str, str]) -> dict[str, int]:
        return visibility.numbers(gpus, environ)

    def gpus_without(self, denied_files: list[str]) -> FoundGpus:
        return lookup.cards_without(denied_files)

    def is_slice(self, uuid: str) -> bool:
        return uuid.startswith("MIG-")

    def card_files(self) -> list[Path]:
        return procfs.device_files()

    def uuids_behind(self, files: list[str]) -> Sequence[str | None] | None:
        return lookup.uuids_behind(files)

    def layout_files(self) -> list[Path]:
        return [*procfs.device_files(), *procfs.slice_files()]

    def uuid_named(self, name: str) -> str | None:
        return lookup.uuid_named(name)

    def runtime_order(self, uuids: list[str]) -> list[str]:
        return lookup.uuids_in_pci_order() if all(uuid.startswith("GPU-") for uuid in uuids) else []

    def variables_choosing(self, numbers: str) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": numbers, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

    def variables_in_container(self, environ: Mapping[str, str]) -> dict[str, str]:
        given = environ.get("NVIDIA_VISIBLE_DEVICES", "")
        return {"CUDA_VISIBLE_DEVICES": given} if given.startswith(("GPU-", "MIG-")) else {}

    def doubt_about_ids(
        self, gpus: list[FoundGpu], ids: list[int], environ: Mapping[str, str], scheduler: str
    ) -> str | None:
        if visibility.is_in_pci_order(gpus, environ) or len(ids) >= len(gpus):
            return None
        return (
            "this node mixes GPU models and the job changed CUDA_DEVICE_ORDER, so its tasks may "
            f"not use the GPUs that {scheduler} gave it"
        )

    def start_meters(self, timeout_s: float) -> Sequence[LiveMeter]:
        from gpu_metrics.devices.nvidia import driver
        from gpu_metrics.devices.nvidia.meter import NvidiaMeter

        try:
            count = in_time(driver.start_for_good, timeout_s, "the NVIDIA driver")
        except (DriverError, NoAnswer) as error:
            raise DriverError(f"nvml init failed: {error}") from None
        return [NvidiaMeter(index) for index in range(count)]

    def remarks_on(self, gpus: FoundGpus) -> Iterator[DriverRemark]:
        for position, gpu in enumerate(gpus):
            if gpu:
                yield DriverRemark("gpu", "ok", f"{position} in PCI order: {gpu.uuid}, {gpu.name}")
            else:
                remedy = "See `nvidia-smi` and the kernel's log."
                yield DriverRemark("gpu", "fail", "a GPU is not answering", remedy)
        modes = [gpu.is_persistent for gpu in gpus if gpu and gpu.is_persistent is not None]
        if False in modes:
            text = f"persistence mode is off on {modes.count(False)} of {len(gpus)} GPUs"
            remedy = (
                "The driver then starts anew for each job, which can take 30 s that are not "
                "measured. Enable nvidia-persistenced."
            )
            yield DriverRemark("driver", "note", text, remedy)
        elif modes:
            yield DriverRemark("driver", "ok", "persistence mode is on")

    def survey(self) -> DeviceSurvey:
        from gpu_metrics.devices.nvidia.survey import survey

        return survey()

    def record(self, length_s: float) -> DriverRecording:
        from gpu_metrics.devices.nvidia.recorder import record

        return record(length_s)


VENDOR = Nvidia()
