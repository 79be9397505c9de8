"""The four maps that Inspektor Gadget's GPU gadgets read, in the layout of its gpu_types.h."""

import os
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from gpu_metrics.base import proc
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.locks import locked
from gpu_metrics.devices.meter import GpuIdentity, GpuNow, LiveFigures, ProcessNow, scaled, whole
from gpu_metrics.live.bpf import ARRAY, LRU_HASH, Map, Shape
from gpu_metrics.live.top import by_pid, device_figures, process_figures

PIN_DIR = Path("/sys/fs/bpf")
LAYOUT_VERSION = 1
MAX_DEVICES = 16
# The maps do not say how often they are written.
MAX_POLL_INTERVAL_S = 2
STALE_AFTER_S = 5

# Layout version, devices, boot time of the last update, writer's pid, 0, real less boot time.
_META = struct.Struct("<IIQIIq")
# The wall clock, and then device_figures in its order.
_DEVICE = struct.Struct("<QIIQQQIIIIQQQIIQQQQII")
# The wall clock, and then process_figures in its order.
_PER_PID = struct.Struct("<QQIIBB6x")
# The wall clock, memory, SM, memory, encoder and decoder use, the device, and a MIG field of 0.
_PER_PID_PER_DEVICE = struct.Struct("<QQIIIIBB6x")
_SHAPES = {
    "gpu_meta": Shape(ARRAY, 4, _META.size, 1),
    "gpu_device": Shape(ARRAY, 4, _DEVICE.size, MAX_DEVICES),
    "gpu_per_pid": Shape(LRU_HASH, 4, _PER_PID.size, 4096),
    "gpu_per_pid_per_device": Shape(LRU_HASH, 8, _PER_PID_PER_DEVICE.size, 4096),
}

Maps = dict[str, Map]


@contextmanager
def pinned(pin_dir: Path, *, keep: bool) -> Iterator[Maps]:
    """Maps that are there already are kept up, so that running gadgets outlive a restart."""
    _check_file_system(pin_dir)
    pin_dir.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(pin_dir))
        except BlockingIOError:
            raise Failure(f"another bridge is writing the maps in {pin_dir}") from None
        found = {
            name: Map.open(pin_dir / name, shape)
            for name, shape in _SHAPES.items()
            if (pin_dir / name).exists()
        }
        for name, shape in _SHAPES.items():
            if name not in found:
                found[name] = Map.create(pin_dir / name, shape)
            if not keep:
                stack.callback((pin_dir / name).unlink, missing_ok=True)
        yield found


def _check_file_system(pin_dir: Path) -> None:
    kinds = {mount.point: mount.file_system for mount in proc.mounts()}
    folder = pin_dir.resolve()
    if next((kinds[path] for path in (folder, *folder.parents) if path in kinds), None) != "bpf":
        raise Failure(f"{pin_dir} is not on a BPF file system; `mount -t bpf bpf DIR` makes one")


def write(maps: Maps, gpus: list[GpuNow]) -> None:
    """The layout has no way to say that a figure is unknown, so that is 0."""
    gpus, now_ns = gpus[:MAX_DEVICES], time.time_ns()
    slots = {
        gpu.identity.card_index: _DEVICE.pack(
            now_ns, *(v or 0 for v in device_figures(gpu).values())
        )
        for gpu in gpus
        if not gpu.fault
    }
    for index in range(MAX_DEVICES):
        maps["gpu_device"].put(index, slots.get(index, bytes(_DEVICE.size)))
    per_pid, per_device = {}, {}
    for pid, parts in by_pid(gpus).items():
        per_pid[pid] = _PER_PID.pack(now_ns, *(v or 0 for v in process_figures(parts).values()))
        for index, part in parts.items():
            shares = (part.sm_pct, part.mem_activity_pct, part.encoder_pct, part.decoder_pct)
            values = (value or 0 for value in (whole(part.mem_used_bytes), *shares))
            per_device[pid << 32 | index] = _PER_PID_PER_DEVICE.pack(now_ns, *values, index, 0)
    for name, entries in (("gpu_per_pid", per_pid), ("gpu_per_pid_per_device", per_device)):
        for key, value in entries.items():
            maps[name].put(key, value)
        for departed in set(maps[name]) - entries.keys():
            maps[name].remove(departed)
    # Last, because readers take it as the sign that the rest is fresh.
    boot_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    meta = (LAYOUT_VERSION, len(gpus), boot_ns, os.getpid(), 0, time.time_ns() - boot_ns)
    maps["gpu_meta"].put(0, _META.pack(*meta))


def read(pin_dir: Path) -> tuple[list[GpuNow], int]:
    """The GPUs, and the wall clock in ns when they were written."""
    option = "" if pin_dir == PIN_DIR else f" --pin-dir {pin_dir}"
    remedy = f"as root, start `gpu-metrics bridge{option}`"
    with ExitStack() as stack:
        try:
            maps = {
                name: stack.enter_context(closing(Map.open(pin_dir / name, shape)))
                for name, shape in _SHAPES.items()
            }
        except FileNotFoundError as error:
            raise Failure(f"there is no map {error.filename}: {remedy}") from None
        version, count, boot_ns, _, _, offset_ns = _META.unpack(maps["gpu_meta"].get(0) or b"")
        age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - boot_ns / 1e9
        if not version or age_s > STALE_AFTER_S:
            state = f"{age_s:.0f} s old" if version else "empty"
            raise Failure(f"the maps in {pin_dir} are stale ({state}): {remedy}")
        if version != LAYOUT_VERSION:
            raise Failure(f"the maps in {pin_dir} have layout {version}: upgrade gpu-metrics")
        processes = _read_processes(maps["gpu_per_pid_per_device"])
        gpus = [
            _read_device(maps["gpu_device"], index)._replace(
                processes=tuple(processes.get(index, ()))
            )
            for index in range(min(count, MAX_DEVICES))
        ]
    return gpus, boot_ns + offset_ns


def _read_processes(entries: Map) -> dict[int, list[ProcessNow]]:
    by_index: dict[int, list[ProcessNow]] = {}
    for key in set(entries):
        if value := entries.get(key):
            _, size_bytes, *shares, index, _ = _PER_PID_PER_DEVICE.unpack(value)
            process = ProcessNow(key >> 32, size_bytes or None, False, *shares)
            by_index.setdefault(index, []).append(process)
    return by_index


def _read_device(devices: Map, index: int) -> GpuNow:
    identity = GpuIdentity(index, "")
    stamp_ns, *values = _DEVICE.unpack(devices.get(index) or b"")
    if not stamp_ns:
        return GpuNow(identity, fault="the bridge has no figures for it")
    value = dict(zip(device_figures(GpuNow(identity)), values, strict=True))
    # Where 0 is impossible it can only stand for unknown.
    figures = LiveFigures(
        util_pct=value["sm_util_pct"],
        mem_activity_pct=value["mem_util_pct"],
        mem_total_bytes=value["mem_total_raw"] or None,
        mem_used_bytes=value["mem_used_raw"] if value["mem_total_raw"] else None,
        mem_reserved_bytes=value["mem_reserved_raw"] or None,
        temp_c=value["temp_c"] or None,
        power_w=scaled(value["power_mw"] or None, 0.001),
        sm_clock_mhz=value["sm_clock_mhz"] or None,
        mem_clock_mhz=value["mem_clock_mhz"] or None,
        throttle_reasons=value["throttle_reasons"],
        pcie_tx_kib_per_s=value["pcie_tx_kbps"],
        pcie_rx_kib_per_s=value["pcie_rx_kbps"],
        encoder_pct=value["enc_util_pct"],
        decoder_pct=value["dec_util_pct"],
        link_tx_kib_per_s=value["nvlink_tx_kbps"],
        link_rx_kib_per_s=value["nvlink_rx_kbps"],
        ecc_corrected=value["ecc_corrected_total"],
        ecc_uncorrected=value["ecc_uncorrected_total"],
        fan_pct=value["fan_speed_pct"],
        compute_mode=value["compute_mode"],
    )
    return GpuNow(identity, figures)
