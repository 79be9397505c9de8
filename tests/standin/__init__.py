"""Drives the stand-in libnvidia-ml, and computes the truth of its load without it.

The library reads one folder:
  gpus          a line a GPU, in NVML order: minor, bus, MiB, UUID, traits, name
  load.<minor>  a line a change of load: epoch time, duty, period in s, MiB held, and
                perhaps its kernels' shares of the busy power and of the memory's time
  processes     a line a process on a GPU: minor, MIG slot, pid, kind
  load.<minor>.<pid>  that process's own load, on top of the GPU's
A load is a square wave: a kernel runs for the first `duty` of each period.
It leaves reader.<pid> there when a process first reads a GPU's energy.
"""

import importlib.metadata
import math
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

IDLE_W = 100
BUSY_W = 400
RESERVE_MIB = 512
TOTAL_MIB = 81920
# No program runs a kernel with less.
PROGRAM_MIB = 500
# Kernels, as shares of the busy power and of the memory's time.
SPINNING, MEMORY_BOUND = (0.12, 0), (0.15, 0.9)
NVLINK_TX_BYTES_PER_BUSY_S = 4e6 * 1024
TRUTH_STEP_S = 0.0005
# Tests break GPUs from timers, two of which may fire at once.
_SAVING = threading.Lock()


def build_library(folder, *flags, source="nvml.c"):
    header = next(f for f in importlib.metadata.files("nvidia-nvml-dev") if f.name == "nvml.h")
    library = Path(folder, "libnvidia-ml.so.1")
    source = Path(__file__).with_name(source)
    include = f"-I{Path(header.locate()).parent}"
    options = ["-shared", "-fPIC", "-O2", "-Wall", "-Werror", "-Wl,-soname,libnvidia-ml.so.1"]
    subprocess.run(["cc", *options, include, *flags, "-o", library, source, "-lm"], check=True)
    return library


@dataclass
class Card:
    minor: int
    bus: int
    uuid: str
    name: str = "NVIDIA A100-SXM4-80GB"
    traits: tuple = ()
    usual_traits: tuple = ()


class StandIn:
    """The GPUs of one machine. NVML lists them by bus, in the order of `minors`."""

    def __init__(self, folder, minors=(2, 3, 0, 1), host=0):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.cards, self._host = {}, host
        for minor in minors:
            self.add_card(minor)
        self.reset()

    def add_card(self, minor):
        uuid = f"GPU-a{self._host}b{minor}c0de-1111-2222-3333-{minor:012}"
        self.cards[minor] = Card(minor, 0x10 + len(self.cards), uuid)

    def reset(self):
        self.folder.chmod(0o777)
        for of_process in (*self.folder.glob("load.*.*"), *self.folder.glob("reader.*")):
            of_process.unlink()
        (self.folder / "processes").write_text("")
        (self.folder / "processes").chmod(0o666)
        for card in self.cards.values():
            card.traits = card.usual_traits
            load = self.folder / f"load.{card.minor}"
            load.write_text("")
            load.chmod(0o666)
        self.save()

    def save(self):
        draft = self.folder / "gpus.new"
        draft.write_text(
            "".join(
                f"{c.minor} {c.bus} {TOTAL_MIB} {c.uuid} ,{','.join(c.traits)} {c.name}\n"
                for c in self.cards.values()
            )
        )
        draft.rename(self.folder / "gpus")

    def uuid(self, minor):
        return self.cards[minor].uuid

    def minor(self, uuid):
        (minor,) = (card.minor for card in self.cards.values() if card.uuid == uuid)
        return minor

    def write_procfs(self, folder):
        """What the kernel module shows in /proc/driver/nvidia/gpus."""
        for card in self.cards.values():
            information = folder / f"0000:{card.bus:02x}:00.0/information"
            information.parent.mkdir(parents=True)
            information.write_text(
                f"Model: \t\t {card.name}\nGPU UUID: \t {card.uuid}\n"
                f"Device Minor: \t {card.minor}\n"
            )

    def set_traits(self, minor, *traits):
        with _SAVING:
            self.cards[minor].traits = traits
            self.save()

    def set_load(self, minor, util_pct, period_s=0.01, mem_mib=None, start=None, kernel=()):
        if mem_mib is None:
            mem_mib = PROGRAM_MIB if util_pct else 0
        with open(self.folder / f"load.{minor}", "a") as load:
            print(
                f"{start or time.time():.6f}", util_pct / 100, period_s, mem_mib, *kernel, file=load
            )

    def add_process(
        self, minor, pid, util_pct, mem_mib, kind="c", slot=0, period_s=0.01, start=None
    ):
        with open(self.folder / f"load.{minor}.{pid}", "a") as load:
            load.write(f"{start or time.time():.6f} {util_pct / 100} {period_s} {mem_mib}\n")
        with open(self.folder / "processes", "a") as processes:
            processes.write(f"{minor} {slot} {pid} {kind}\n")

    def calls(self, function, minor):
        return (self.folder / "calls").read_text().splitlines().count(f"{function} {minor}")

    def load_files(self, minor):
        """The card's own, and one for each process."""
        return [self.folder / f"load.{minor}", *self.folder.glob(f"load.{minor}.*")]

    def true_busy_s(self, minor, start, end, pid=None):
        files = [self.folder / f"load.{minor}.{pid}"] if pid else self.load_files(minor)
        return sum(self._busy_s(file, start, end) for file in files)

    def _busy_s(self, file, start, end):
        """Counted instant by instant, where the library uses a closed form."""
        lines = file.read_text().splitlines()
        loads = [[float(word) for word in line.split()] for line in lines]
        busy, until = 0, round((end - start) / TRUTH_STEP_S)
        origin = start + TRUTH_STEP_S / 2
        # Each load holds from its first instant until a later line's.
        for since, duty, period_s, *_ in reversed(loads):
            first = min(max(math.ceil((since - origin) / TRUTH_STEP_S), 0), until)
            age_s, on_s = origin - since, duty * period_s
            busy += sum((age_s + n * TRUTH_STEP_S) % period_s < on_s for n in range(first, until))
            until = first
        return busy * TRUTH_STEP_S

    def true_util_pct(self, minor, start, end, pid=None):
        return 100 * self.true_busy_s(minor, start, end, pid) / (end - start)

    def true_energy_j(self, minor, start, end):
        return IDLE_W * (end - start) + (BUSY_W - IDLE_W) * self.true_busy_s(minor, start, end)
