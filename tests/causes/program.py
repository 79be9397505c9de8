"""One node's share of a made-up training job, which really burns CPU, reads, writes and sleeps.

Usage: program.py PLAN_JSON. It logs each kernel for the stand-in driver as it goes. Lengths in the
plan are on the job's clock, which may run faster than the real one.
"""

import json
import mmap
import os
import random
import sys
import time
from pathlib import Path

PLAN = json.loads(sys.argv[1])
SPEED, FOLDER = PLAN["speed"], Path(PLAN["folder"])
WORKING, SPINNING = (0.9, 0.4), (0.12, 0)
BLOCK_BYTES = 1 << 16
dice = random.Random(PLAN["seed"])


def now():
    return PLAN["origin"] + SPEED * (time.time() - PLAN["origin"])


def noisy(length_s):
    return length_s * dice.uniform(0.7, 1.3)


def sleep(length_s):
    time.sleep(max(length_s, 0) / SPEED)


def burn(length_s):
    until = now() + length_s
    while now() < until:
        sum(range(300))


def read(length_s):
    """Past the page cache, so that it waits for the disk."""
    until, file = now() + length_s, os.open(PLAN["data"], os.O_RDONLY | os.O_DIRECT)
    block, blocks = mmap.mmap(-1, 16 * BLOCK_BYTES), os.fstat(file).st_size // BLOCK_BYTES - 16
    while now() < until:
        os.preadv(file, [block], dice.randrange(blocks) * BLOCK_BYTES)
    os.close(file)


def write(length_s):
    until, state = now() + length_s, dice.randbytes(4 * BLOCK_BYTES)
    with open(FOLDER / "checkpoint", "wb", buffering=0) as file:
        while now() < until:
            file.seek(file.tell() % (1 << 24))
            file.write(state)
            os.fsync(file.fileno())


CHORES = {"sleep": sleep, "burn": burn, "read": read, "write": write}


class Gpus:
    def __init__(self):
        self.minors = PLAN["used"]
        self._logs = [open(FOLDER / f"load.{n}.{os.getpid()}", "a", 1) for n in self.minors]  # noqa: SIM115
        self.set([0] * len(self.minors))
        with open(FOLDER / "processes", "a") as processes:
            processes.writelines(f"{minor} 0 {os.getpid()} c\n" for minor in self.minors)

    def set(self, duties, kernel=WORKING):
        for log, duty in zip(self._logs, duties, strict=True):
            log.write(f"{now():.4f} {duty:.3f} 0.01 {PLAN['mem_mib']} {kernel[0]} {kernel[1]}\n")

    def set_all(self, duty, kernel=WORKING):
        self.set([duty] * len(self.minors), kernel)


class Loaders:
    """Processes that prepare batches, a few ahead."""

    def __init__(self, count, chore, batch_s, is_pinned):
        self._batches, batches = os.pipe()
        wishes, self._wishes = os.pipe()
        self._pids = []
        for _ in range(count):
            if pid := os.fork():
                self._pids.append(pid)
                continue
            Path("/proc/self/comm").write_text("loader")
            if is_pinned:
                os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
            os.close(self._wishes)
            while os.read(wishes, 1):
                CHORES[chore](noisy(batch_s * count))
                os.write(batches, b"b")
            os._exit(0)
        os.write(self._wishes, b"w" * 2 * count)

    def next_batch(self):
        os.read(self._batches, 1)
        os.write(self._wishes, b"w")

    def stop(self):
        for pid in self._pids:
            os.kill(pid, 9)
            os.waitpid(pid, 0)


def train(gpus, length_s, step_s=2.0, own=None, loaders=None, duties=None, **options):
    """`own` is a chore that this thread does before each step, and `loaders` one of others."""
    until, kernel = now() + length_s, options.get("kernel", WORKING)
    # As CUDA does by default, or as it does when told to block.
    wait_for_gpu = burn if PLAN["spins"] else sleep
    source = Loaders(**loaders) if loaders else None
    while now() < until:
        if source:
            source.next_batch()
        if own:
            CHORES[own[0]](noisy(own[1]))
        levels = duties or [1] * len(gpus.minors)
        gpus.set([level * dice.uniform(0.94, 1) for level in levels], kernel)
        wait_for_gpu(noisy(step_s))
        gpus.set_all(0)
    if source:
        source.stop()


def checkpoint(gpus, length_s):
    """The job's first rank writes, and the others wait for it in a collective."""
    is_writer = PLAN["node"] == 0
    gpus.set([int(n > 0 or not is_writer) for n in range(len(gpus.minors))], SPINNING)
    (write if is_writer else sleep)(length_s)
    gpus.set_all(0)


def hang(gpus, length_s):
    gpus.set_all(1, SPINNING)
    (burn if PLAN["spins"] else sleep)(length_s)
    gpus.set_all(0)


def alone(_gpus, length_s, chore):
    CHORES[chore](length_s)


def main():
    gpus, phases = Gpus(), {"train": train, "checkpoint": checkpoint, "hang": hang, "alone": alone}
    until = PLAN["begins"]
    for name, length_s, options in PLAN["phases"]:
        until += length_s  # The nodes keep step.
        phases[name](gpus, until - now(), **options)


main()
