"""AMD, as a vendor."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpu_metrics.devices.amd import inventory, visibility
from gpu_metrics.devices.device_files import minors_of
from gpu_metrics.devices.gpu import GpuReader
from gpu_metrics.devices.meter import LiveMeter
from gpu_metrics.devices.vendor import DriverRemark, FoundGpu, FoundGpus, Vendor

_DRM_MAJOR = 226


class Amd(Vendor):
    """It has no `card_files`, because any make of GPU may be behind a file in /dev/dri."""

    name = "AMD"
    article = "an"
    driver_remedy = "See what the kernel's log says of amdgpu."
    kubernetes_domain = "amd.com"
    visibility_variables = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")

    def open_reader(self, uuid: str) -> GpuReader:
        from gpu_metrics.devices.amd.card import AmdGpu

        return AmdGpu(uuid)

    def list_gpus(self) -> FoundGpus:
        return [
            FoundGpu(gpu.uuid, gpu.name, gpu.card.name, may_be_for_display=gpu.may_be_for_display)
            for gpu in inventory.usable_devices()
        ]

    def visible_uuids(self, gpus: FoundGpus, environ: Mapping[str, str]) -> list[str]:
        # ROCm counts a display's GPU too, which `gpus` may lack.
        wanted = {gpu.uuid for gpu in gpus if gpu}
        devices = visibility.visible(inventory.usable_devices(), environ)
        return [device.uuid for device in devices if device.uuid in wanted]

    def numbers(self, gpus: FoundGpus, environ: Mapping[str, str]) -> dict[str, int]:
        present = {gpu.uuid for gpu in gpus if gpu}
        devices = [device for device in inventory.usable_devices() if device.uuid in present]
        return {device.uuid: n for n, device in enumerate(visibility.visible(devices, environ))}

    def is_confined(self) -> bool:
        return inventory.is_confined()

    def uuids_behind(self, files: list[str]) -> Sequence[str | None] | None:
        drm_minors = minors_of(files, _DRM_MAJOR)
        if not drm_minors:
            return None
        uuids = list(map(inventory.uuid_of_render_minor, _render_minors(drm_minors)))
        return uuids if any(uuids) else []

    def layout_files(self) -> list[Path]:
        return list(Path("/dev/dri").glob("renderD*"))

    def variables_choosing(self, numbers: str) -> dict[str, str]:
        return {"HIP_VISIBLE_DEVICES": numbers}

    def doubt_about_ids(
        self, gpus: list[FoundGpu], ids: list[int], environ: Mapping[str, str], scheduler: str
    ) -> str | None:
        # Newer Flux replaces this variable in the tasks. Older Flux leaves them the one that they
        # inherit, most likely rank 0's like ours, and the ids then count within it.
        inherited = environ.get("ROCR_VISIBLE_DEVICES")
        recounted = visibility.left_by_rocr(inventory.usable_devices(), inherited)
        if_recounted = {recounted[gpu_id].uuid for gpu_id in ids if gpu_id < len(recounted)}
        if if_recounted <= {gpus[gpu_id].uuid for gpu_id in ids if gpu_id < len(gpus)}:
            return None
        return (
            f"this {scheduler} instance was started with ROCR_VISIBLE_DEVICES={inherited or '':.80}"
            ", so its GPU ids are in doubt"
        )

    def start_meters(self, timeout_s: float) -> Sequence[LiveMeter]:
        from gpu_metrics.devices.amd.meter import AmdMeter

        return [AmdMeter(*pair) for pair in enumerate(inventory.usable_devices())]

    def remarks_on(self, gpus: FoundGpus) -> Iterator[DriverRemark]:
        from gpu_metrics.devices.amd.table import TableFile

        devices, usable = inventory.list_devices(), [gpu.uuid for gpu in gpus if gpu]
        if inventory.cards() and not devices:
            text = "amdgpu has GPUs, but KFD shows none for computing"
            remedy = "That is no fault inside a job without GPUs. Otherwise see the kernel's log."
            yield DriverRemark("driver", "note", text, remedy)
        for device in devices:
            label = f"{device.uuid}, {device.name}"
            if device.uuid in usable:
                position = usable.index(device.uuid)
                yield DriverRemark("gpu", "ok", f"{position} in ROCm's order: {label}")
            else:
                text = f"{label}: you cannot open {inventory.device_file(device)}"
                remedy = "Its users need that file's group, which is often `render`."
                yield DriverRemark("gpu", "note", text, remedy)
            table = TableFile(device)
            if not table.read():
                text = f"{device.uuid} has no accumulators: {table.problem}"
                remedy = "Its figures will be polled estimates, or absent for a partition."
                yield DriverRemark("gpu", "note", text, remedy)


def _render_minors(drm_minors: list[int]) -> list[int]:
    """A card's own file counts only alone: beside a partition's, it would add partition 0."""
    named = [minor for minor in drm_minors if inventory.render_minor_of(minor) == minor]
    return named or list(filter(None, map(inventory.render_minor_of, drm_minors)))


VENDOR = Amd()
