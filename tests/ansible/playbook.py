"""Runs the example playbook against the test cluster."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.cluster import REPOSITORY, STORE

# The nodes have folders of their own, as real ones do. All hosts share the installed package.
NODES = ("cpu", "node1")
HOSTS = ("login", *NODES)
OWN_FOLDERS = (
    "/etc/slurm",
    "/etc/gpu-metrics",
    "/usr/local/lib/gpu-metrics",
    "/etc/systemd/system",
)
# They see the login host's folders, and so stand for nodes that boot from an image.
OTHER_NODES = "node[2-3],amd,wide[1-2]"


class Outcome(NamedTuple):
    succeeded: bool
    printed: str
    changed: dict[str, int]


class Playbook:
    def __init__(self, cluster, program, deb, folder):
        self._cluster, self._program, self._folder = cluster, program, folder
        self.switched_off = ()
        self.variables = {
            "gpu_metrics_package_file": str(deb),
            "gpu_metrics_config": {"store": STORE},
            "gpu_metrics_nodes_with_hooks": OTHER_NODES,
            "gpu_metrics_doctor_sbatch": "-w node1",
            "gpu_metrics_doctor_host": "node1",
        }

    def attempt(self, *options, **variables):
        """Keywords are the role's variables without their prefix, for this run alone."""
        inventory = self._folder / "inventory.json"
        named = {f"gpu_metrics_{name}": value for name, value in variables.items()}
        inventory.write_text(json.dumps(self._inventory(self.variables | named)))
        done = subprocess.run(
            [self._program, "-i", inventory, *options, REPOSITORY / "ansible/site.yml"],
            env={
                "PATH": os.environ["PATH"],
                "LANG": "C.UTF-8",
                "HOME": str(self._folder),
                "ANSIBLE_CONNECTION_PLUGINS": str(Path(__file__).with_name("connection_plugins")),
                # One at a time, since they share dpkg's database.
                "ANSIBLE_FORKS": "1",
                "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "no",
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        print(done.stdout)
        counts = re.findall(r"(?m)^(\w+) +: ok=\d+ +changed=(\d+)", done.stdout)
        return Outcome(done.returncode == 0, done.stdout, {host: int(n) for host, n in counts})

    def run(self, *options, **variables):
        outcome = self.attempt(*options, **variables)
        assert outcome.succeeded
        return outcome

    def _inventory(self, variables):
        def group(*hosts):
            return {"hosts": {host: {"namespaces_root": self._root(host)} for host in hosts}}

        connection = {
            "ansible_connection": "namespaces",
            "ansible_become": False,
            "ansible_python_interpreter": "/usr/bin/python3",
        }
        return {
            "all": {"vars": connection | variables},
            "slurm_controllers": group("login"),
            "slurm_login": group("login"),
            "slurm_nodes": group(*NODES),
        }

    def _root(self, host):
        return "" if host in self.switched_off else str(self._cluster.path("", host))
