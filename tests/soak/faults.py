"""Seeded faults, in three series that run beside one another and beside the jobs."""

import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.soak.site import EXPORT, GPU_NODES, HOSTS, STORE

_ROLES = {
    "launcher": r"python\S* .*slurm[.]launcher",
    "sampler": r"python\S* .*gpu_metrics[.]sampler",
    "finisher": r"python\S* .*slurm[.]finisher",
    "closing": r"python\S* .*slurm[.]closing",
    "writer": r"^gpu-metrics-writer",
    "detached": r"^/bin/sh /etc/gpu-metrics/detached ",
    "sweep": r"python\S* \S*gpu-metrics sweep",
}
STORE_FAULTS = ("full", "read-only", "hanging", "unmounted")
DAEMONS = ("slurmctld", "slurmdbd", "slurmd")


class Faults:
    """`pace` scales every pause and outage. `done` gets a record of each fault."""

    def __init__(self, cluster, seed, pace):
        self.done = []
        self._cluster, self._seed, self._pace = cluster, seed, pace
        self._ending = threading.Event()

    @contextmanager
    def raging(self):
        """Each kind of fault comes at least once, and all is mended at the end."""
        with ThreadPoolExecutor() as pool:
            series = [
                pool.submit(self._kill_ours),
                pool.submit(self._repeat, STORE_FAULTS, self._break_store, (10, 60), (2, 25)),
                pool.submit(self._repeat, DAEMONS, self._restart, (10, 60), (0, 15)),
            ]
            try:
                yield
            finally:
                self._ending.set()
        for each in series:
            each.result()

    def _repeat(self, names, fault, pause_range_s, length_range_s):
        chance = random.Random(f"{names} {self._seed}")
        while not self._ending.is_set():
            is_first_round = not any(each["fault"] in names for each in self.done)
            for name in chance.sample(names, len(names)):
                pause_s = self._pace * chance.uniform(*pause_range_s)
                if self._ending.wait(pause_s) and not is_first_round:
                    return
                length_s, began_at = self._pace * chance.uniform(*length_range_s), time.time()
                with fault(name, chance) as hosts:
                    time.sleep(length_s)
                self._note(name, began_at, hosts=hosts)

    def _note(self, fault, began_at, **details):
        self.done.append({"fault": fault, "from": began_at, "to": time.time(), **details})

    def _kill_ours(self):
        chance = random.Random(f"kills {self._seed}")
        while not self._ending.wait(self._pace * chance.uniform(1, 9)):
            lines = list(self._cluster.command_lines())
            # By role first, or those that live for a moment would seldom be hit.
            for role in chance.sample(list(_ROLES), len(_ROLES)):
                if victims := [each for each in lines if re.search(_ROLES[role], each[1])]:
                    pid, line = random.choice(victims)
                    began_at = time.time()
                    if self._cluster.attempt(f"kill -KILL {pid}").returncode == 0:
                        self._note(f"{role} killed", began_at, process=line)
                    break

    @contextmanager
    def _restart(self, daemon, chance):
        cluster = self._cluster
        host = chance.choice(GPU_NODES) if daemon == "slurmd" else "login"
        cluster.stop(daemon, host)
        yield [host]
        if daemon == "slurmd":
            cluster.start_slurmd(host)
        elif daemon == "slurmdbd":
            cluster.start_slurmdbd()
        else:
            cluster.run("slurmctld")

    @contextmanager
    def _break_store(self, how, chance):
        hosts = chance.choice((HOSTS, chance.sample(HOSTS, 2)))
        ends_in_error = chance.random() < 0.5
        if how == "full":
            self._cluster.attempt(f"cat /dev/zero >{EXPORT}/.ballast")
            yield HOSTS
            self._cluster.run(f"rm {EXPORT}/.ballast")
            return
        # A file server that comes back answers the calls that waited. A soft mount fails them.
        server = "pkill -{} --ns $$ --nslist mnt -f '^python3 /srv/setup/squashing_fs'"
        breaking, mending = {
            "read-only": (f"mount --bind -o ro {EXPORT} {STORE}", f"umount -cl {STORE}"),
            "unmounted": (f"umount -cl {STORE}", f"mount --bind {EXPORT} {STORE}"),
            "hanging": (
                f"python3 /srv/setup/squashing_fs.py {EXPORT} {STORE} && {server.format('STOP')}",
                f"{server.format('KILL' if ends_in_error else 'CONT')}; umount -cl {STORE}",
            ),
        }[how]
        for host in hosts:
            self._cluster.run(breaking, host=host)
        yield hosts
        for host in hosts:
            self._cluster.run(mending, host=host)
