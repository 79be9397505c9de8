"""A sampler after a month, beside itself after a day."""

from benchmarks.measuring import compared, resident_mib
from benchmarks.node import Node

# Each of the month's 259,200 readings is really taken.
GPUS = 2


def rows(folder):
    mib, kib = [], []
    with Node(folder, GPUS) as node:
        node.start_job(4)
        sampler, run = node.start_sampler(1, 30)
        for days in (1, 30):
            sampler.stdout.readline()
            mib.append(resident_mib(sampler.pid))
            kib.append(run.checkpoint_file.stat().st_size / 1024)
            for gpu in run.read_checkpoint()["gpus"]:
                assert gpu["figures"]["measured_s"] > 0.99 * days * 86400
            print(file=sampler.stdin, flush=True)
    yield compared(f"Sampler memory after 30 days, {GPUS} GPUs", *mib[::-1], "1 day", "MiB", 1.1)
    yield compared("Its checkpoint", *kib[::-1], "1 day", "KiB", 1.1)
