"""A real two-rank Flux instance, whose user has run `install flux --user`.

Only the GPUs are stand-ins: four on each node, in neither NVML's order nor that of their minors.
"""

import getpass
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.cluster import wait_until
from tests.standin import StandIn

HERE = Path(__file__).parent
MINOR_AT_POSITION = (0, 3, 1, 2)
UNTIL_GO = "until [ -e go ]; do sleep 0.2; done"
BOTH_WITH_GPUS = [{"hosts": "node[0-1]", "cores": "0-1", "gpus": "0-3"}]


class User:
    def __init__(self, home, flux_program, library_folder):
        self.home = home
        self.environ = {
            "PATH": f"{HERE}:{Path(sys.executable).parent}:{flux_program.parent}:/usr/bin:/bin",
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "GPU_METRICS_CONFIG": str(home / "config.yaml"),
            "LD_LIBRARY_PATH": f"{library_folder}:{os.environ.get('LD_LIBRARY_PATH', '')}",
            "GPUS_OF_NODES": str(home / "gpus"),
            "FLUX_IPADDR_INTERFACE": "lo",
            # No other instance on this machine may answer.
            "FLUX_URI": f"local://{home}/no-instance",
            "SLURM_CONF": "/dev/null",
        }
        self.configure()
        (home / "gpus").mkdir()
        self.gpus = {f"node{n}": StandIn(home / f"gpus/node{n}", host=n) for n in range(2)}
        for gpus in self.gpus.values():
            for position, minor in enumerate(MINOR_AT_POSITION):
                gpus.cards[minor].bus = 0x10 + position
            gpus.save()
        printed = self.run("gpu-metrics install flux --user")
        exports = "\n".join(re.findall("export .*", printed))
        names = ("FLUX_SHELL_RC_PATH", "FLUX_CLI_PLUGINPATH")
        values = self.run(f"{exports}\nprintenv {' '.join(names)}").splitlines()
        self.environ |= dict(zip(names, values, strict=True))
        self.jobtap_plugin = Path(values[0]).with_name("gpu-metrics.so")
        shell = self.run("flux config builtin shell_path").strip()
        wrapper = self.script("job-shell", f'TMPDIR={home} exec this-node {shell} "$@"')
        self.job_shell_option = f"--conf=exec.job-shell={wrapper}"

    def script(self, name, text):
        (self.home / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.home / name).chmod(0o755)
        return self.home / name

    def configure(self, **keys):
        keys = {"store": self.home / "site", "store_user": getpass.getuser(), **keys}
        (self.home / "config.yaml").write_text("".join(f"{k}: {v}\n" for k, v in keys.items()))

    def make_site_store(self):
        """Or `show` also asks whether it is mounted, when it finds nothing."""
        (self.home / "site").mkdir(exist_ok=True)
        (self.home / "site/.gpu-metrics-store").write_text('{"schema": 1}')

    def attempt(self, command, **variables):
        return subprocess.run(
            ["bash", "-c", command],
            env=self.environ | variables,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
        )

    def run(self, command, **variables):
        done = self.attempt(command, **variables)
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    def summary(self, job, **variables):
        return json.loads(self.run(f"gpu-metrics show {job} --format json", **variables))

    def uuid(self, node, position):
        return self.gpus[node].uuid(MINOR_AT_POSITION[position])


class Instance:
    """While it lasts, it is the one that the user's commands reach."""

    def __init__(self, user, *options, resources=BOTH_WITH_GPUS, broker_environ=""):
        self.user = user
        self.attempt, self.run, self.summary = user.attempt, user.run, user.summary
        wrapper = user.script("broker", f'TEST_NODE=node$PMI_RANK {broker_environ} exec "$@"')
        self._outer_uri = user.environ["FLUX_URI"]
        self._process = subprocess.Popen(
            [
                *("flux", "start", "--test-size=2", "--test-hosts=node[0-1]", f"--wrap={wrapper}"),
                *(
                    "--conf=resource.noverify=true",
                    f"--conf=resource.config={json.dumps(resources)}",
                ),
                *(user.job_shell_option, *options),
                *("sh", "-c", 'echo "$FLUX_URI"; cat'),
            ],
            env=user.environ,
            cwd=user.home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        self.user.environ["FLUX_URI"] = self._process.stdout.readline().strip()
        assert self.user.environ["FLUX_URI"], "Flux did not start"
        return self

    def __exit__(self, *_):
        self.user.environ["FLUX_URI"] = self._outer_uri
        self._process.communicate(timeout=120)
        (self.user.home / "go").unlink(missing_ok=True)

    def submit(self, options, script):
        job = self.run(f"flux submit {options} bash -c {shlex.quote(script)}").strip()
        return job.replace("ƒ", "f")

    def last(self):
        return self.run("flux job last").strip().replace("ƒ", "f")

    def wait_measuring(self, job, node_count=2):
        raw_id = self.run(f"flux job id {job}").strip()
        pattern = f".local/state/gpu-metrics/*/*/open/{raw_id}.0/*.checkpoint"
        wait_until(lambda: len(list(self.user.home.glob(pattern))) == node_count, "the samplers")

    def wait_ended(self, job):
        self.run(f"flux job wait-event -t 120 {job} clean")

    def finish(self, options, script):
        job = self.submit(options, script)
        self.wait_ended(job)
        return job

    def go(self):
        """Lets every job go on that waits for that file."""
        (self.user.home / "go").touch()

    def listed(self, job):
        return json.loads(self.run(f"flux jobs --json {job}"))

    def memo(self, job):
        return self.listed(job).get("annotations", {}).get("user", {}).get("gpu_metrics")

    def events(self, job):
        return [
            json.loads(line)
            for line in self.run(f"flux job info {job} eventlog").split("\n")
            if line
        ]

    def our_processes(self, pattern="gpu_metrics[.]|supervisor[.]sh"):
        """Those of this instance's user alone: other tests have theirs."""
        pids = self.attempt(f"pgrep -f {shlex.quote(pattern)}").stdout.split()
        return [pid for pid in pids if self._is_ours(pid)]

    def _is_ours(self, pid):
        try:
            environ = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        except OSError:
            return False
        return f"HOME={self.user.home}".encode() in environ
