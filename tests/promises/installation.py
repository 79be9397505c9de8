"""A user of one installation of gpu-metrics, on a host with stand-in GPUs and no scheduler."""

import json
import os
import subprocess
import time

from tests.standin import StandIn


class Host:
    def __init__(self, home, library_folder):
        self.home = home
        self.store = home / "store"
        self.gpus = StandIn(home / "gpus", minors=(0, 1))
        self.gpus.set_traits(0, "hopper")
        self.gpus.set_load(0, 40, 0.001, 2048, start=time.time() - 60)
        self.environ = {
            "PATH": str(home / "no-programs"),
            "LANG": "C.UTF-8",
            "HOME": str(home),
            "SLURM_CONF": "/dev/null",
            "GPU_METRICS_CONFIG": str(home / "config.yaml"),
            "LD_LIBRARY_PATH": str(library_folder),
            "NVML_STANDIN_DIR": str(self.gpus.folder),
        }
        self.configure()

    def configure(self, **keys):
        keys = {"store": self.store, "state_dir": self.home / "state", **keys}
        (self.home / "config.yaml").write_text("".join(f"{k}: {v}\n" for k, v in keys.items()))

    def users_folder(self):
        return self.store / f"testing/{os.getuid()}"


class Installation:
    def __init__(self, python, host):
        self.python, self.host = python, host

    def start(self, *arguments, variables=None, **options):
        return subprocess.Popen(
            [self.python, "-I", *map(str, arguments)],
            env=self.host.environ | (variables or {}),
            cwd=self.host.home,
            text=True,
            **options,
        )

    def attempt_python(self, *arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self.start(*arguments, **pipes)
        stdout, stderr = process.communicate(timeout=90)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def run_python(self, *arguments):
        done = self.attempt_python(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def attempt(self, *words):
        return self.attempt_python("-m", "gpu_metrics", *words)

    def run(self, *words):
        return self.run_python("-m", "gpu_metrics", *words)

    def json(self, *words):
        return json.loads(self.run(*words, "--format", "json"))
