"""A throw-away Slurm cluster: GPU nodes, a CPU node and a login host, in Linux namespaces.

Slurm, munge and MariaDB are the system's own. gpu-metrics is installed there from a wheel.
Only the GPUs are stand-ins.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.cluster.cgroups import Cgroups
from tests.cluster.conf_files import ConfFiles
from tests.cluster.image import HERE, PATH, build_once
from tests.cluster.image import REPOSITORY as REPOSITORY
from tests.cluster.slurm_user import OUR_PROCESSES, SlurmUser, wait_until
from tests.standin import StandIn

PROGRAMS = "slurmd slurmctld slurmdbd sbatch munged mariadbd cc ip strace unshare nsenter setpriv"
STORE = "/srv/store"
# For jobs of several users to wait for.
GO = "/tmp/go"
CONFIG = "/etc/gpu-metrics/config.yaml"
_LEFT_ON_A_NODE = (
    "/run/gpu-metrics/node/missed",
    "/run/gpu-metrics/node/runs",
    "/var/lib/gpu-metrics/state/runs",
)
_UNTIL_GONE = "while kill -0 $pid 2>/dev/null; do sleep 0.1; done"
NVML_ORDER = {"cpu": (), "node1": (2, 3, 0, 1), "node2": (5, 4, 3, 2, 1, 0), "node3": (2, 1, 0)}
NVML_ORDER["amd"] = ()
# The device file at each of Slurm's positions, as ConstrainDevices enforces it for our gres.conf.
MINOR_AT_POSITION = {"cpu": (), "node1": (0, 1, 2, 3), "node2": (1, 4, 3, 5)}
# With a MIG slice's slot after its card's minor.
MINOR_AT_POSITION |= {"node3": (0, 2, "1:0", "1:2"), "amd": ()}
# Two nodes with room for a large array.
WIDE_MINORS = tuple(range(10, 110))
for wide in ("wide1", "wide2"):
    NVML_ORDER[wide], MINOR_AT_POSITION[wide] = WIDE_MINORS[::-1], WIDE_MINORS


def why_unavailable():
    if os.geteuid() != 0:
        return "the test cluster needs root"
    missing = [name for name in PROGRAMS.split() if not shutil.which(name, path=PATH)]
    if missing:
        return f"the test cluster needs {', '.join(missing)}; `make test` installs them on Debian"
    if subprocess.run(["unshare", "--mount", "--net", "--pid", "--fork", "true"]).returncode:
        return "the test cluster needs namespaces, which this machine refuses"
    return None


class Cluster(SlurmUser):
    def __init__(self, *, may_constrain_devices=True, image=None):
        """Clusters that name the same `image`, a folder, build their software only once."""
        self.gpus = {}
        self._pids = {}
        self._keepers = []
        self._init = None
        self._syslog_seen = 0
        self._scratch = Path(tempfile.mkdtemp(prefix="gpu-metrics-cluster."))
        self._image = image or self._scratch / "image"
        self._cgroups = Cgroups(self._scratch.name, ["devices", "freezer"])
        if not may_constrain_devices:
            self._cgroups.remove()
        self.constrains_devices = bool(self._cgroups.folders)

    def __enter__(self):
        try:
            self._gather_files()
            self._boot()
            for host_number, node in enumerate(NVML_ORDER):
                self._add_node(node, host_number)
            self.start_slurmdbd()
            self.run("sacctmgr -i add cluster testing; slurmctld")
            self.start_slurmds()
        except BaseException:
            print(self.logs())
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._init:
            self._init.stdin.close()
            if "login" in self._pids and self._init.poll() is None:
                subprocess.run(["kill", "-KILL", self._pids["login"]], capture_output=True)
            for process in (*self._keepers, self._init):
                process.wait()
        self._cgroups.remove()
        shutil.rmtree(self._scratch)

    def _gather_files(self):
        build_once(self._image)
        slurm = shutil.copytree(HERE / "slurm", self._scratch / "slurm")
        (self._scratch / "layers").mkdir()
        release = subprocess.check_output(["slurmd", "-V"], env={"PATH": PATH}, text=True)
        self.release = tuple(int(n) for n in re.search(r"(\d+)\.(\d+)", release).groups())
        plugin = "disabled" if self.release >= (24, 5) else "cgroup/v1"
        cgroup_conf = f"CgroupPlugin={plugin}\n"
        if self.constrains_devices:
            cgroup_conf = "CgroupPlugin=cgroup/v1\nConstrainDevices=yes\n"
            conf = slurm / "slurm.conf"
            conf.write_text(conf.read_text().replace("task/none", "task/cgroup"))
        (slurm / "cgroup.conf").write_text(cgroup_conf)
        subprocess.run(["chmod", "-R", "a+rX", slurm], check=True)

    def _boot(self):
        namespaces = ["--mount", "--net", "--pid", "--uts", "--ipc", "--mount-proc"]
        boot = ["bash", HERE / "boot.sh", self._scratch, self._image]
        self._init = subprocess.Popen(
            ["unshare", *namespaces, "--kill-child", *boot],
            stdin=subprocess.PIPE,
            env={"PATH": PATH},
            start_new_session=True,
        )
        self._pids["login"] = _child_of(self._init)
        wait_until(
            lambda: self._init.poll() is not None or self.path("/srv/booted").exists(), "boot", 120
        )
        assert self._init.poll() is None, "the cluster did not boot"

    def _add_node(self, node, host_number):
        folder = self.path(f"/srv/gpus/{node}")
        order = NVML_ORDER[node]
        if not self.constrains_devices:
            # Then only a site that keeps to CUDA's order has its jobs on their own GPUs.
            given = [minor for minor in MINOR_AT_POSITION[node] if minor in order]
            order = dict.fromkeys([*given, *order])
        gpus = self.gpus[node] = StandIn(folder, order, host_number)
        (folder / "positions").write_text(" ".join(map(str, MINOR_AT_POSITION[node])) + "\n")
        if node in ("node1", "wide1", "wide2"):
            # Not everywhere, so that node2 has to ask NVML which UUID a device file has.
            gpus.write_procfs(folder / "procfs/gpus")
        if node == "node3":
            gpus.cards[1].usual_traits = ("mig",)
            gpus.reset()
        if node == "node2":
            gpus.cards[3].name = gpus.cards[5].name = "NVIDIA H100 80GB HBM3"
            gpus.save()
        cgroups = shlex.join(map(str, self._cgroups.folders))
        keeper = self.spawn(f"exec unshare --mount --uts /srv/setup/node.sh {node} {cgroups}")
        self._keepers.append(keeper)
        self._pids[node] = _child_of(keeper)
        wait_until((folder / "up").exists, node)

    def start_slurmdbd(self):
        self.run("slurmdbd")
        wait_until(lambda: self.attempt("sacctmgr -n list cluster").returncode == 0, "slurmdbd")

    def stop(self, daemon, host="login"):
        self.run(f"pid=$(cat /run/{daemon}.pid); kill $pid; {_UNTIL_GONE}", host=host)

    def start_slurmds(self):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: self.start_slurmd(node, "-c"), NVML_ORDER))
        wait_until(self.is_idle, "idle nodes")

    def start_slurmd(self, node, options="", prefix="", name=None):
        join = "echo $$ | tee /sys/fs/cgroup/*/cgroup.procs;" * self.constrains_devices
        self.run(f"{join} {prefix} slurmd {options} -N {name or node}", host=node)

    def crash(self, node):
        keeper = self._pids[node]
        namespace = os.readlink(f"/proc/{keeper}/ns/mnt")
        victims = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                is_spared = process.name == keeper or (process / "comm").read_text() == "munged\n"
                if not is_spared and os.readlink(process / "ns/mnt") == namespace:
                    victims.append(int(process.name))
        # All are stopped first, so that none sees another die.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in victims:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
        self.run("rm -rf /run/gpu-metrics /run/slurmd.pid /var/spool/slurmd/*", host=node)

    def restart_slurmds(self):
        pids = " ".join(
            self.path("/run/slurmd.pid", node).read_text().strip() for node in NVML_ORDER
        )
        self.run(f"kill {pids}; for pid in {pids}; do {_UNTIL_GONE}; done")
        self.start_slurmds()

    def restart_slurm(self):
        """For a change that a reconfiguration does not take, such as one of GRES."""
        self.stop("slurmctld")
        self.run("rm -f /srv/slurmctld/node_state*; slurmctld -i")
        self.restart_slurmds()

    @contextmanager
    def changed(self, *settings, gres=None):
        """With other lines in slurm.conf, and for some nodes another Gres= and gres.conf."""
        conf = ConfFiles(self.path("/etc/slurm"))
        before = conf.read()

        def restart_with(texts):
            self.reset()
            conf.write(texts)
            self.restart_slurm()

        try:
            restart_with(conf.changed(settings, gres or {}))
            yield self
        finally:
            restart_with(before)

    def path(self, path, host="login"):
        """Where a host's file is seen from outside."""
        return Path(f"/proc/{self._pids[host]}/root{path}")

    def spawn(self, command, user="root", host="login", **options):
        home = "/root" if user == "root" else f"/home/{user}"
        enter = ["nsenter", "--target", self._pids[host], "--mount", "--net", "--pid", "--uts"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        return subprocess.Popen(
            [*enter, "--ipc", "--cgroup", *become, "bash", "-c", f"umask 022; cd; {command}"],
            env={"PATH": PATH, "HOME": home, "USER": user, "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            encoding="utf-8",
            errors="surrogateescape",
            **options,
        )

    def attempt(self, command, user="root", host="login"):
        process = self.spawn(command, user, host, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        stdout, stderr = process.communicate(timeout=240)
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def command_lines(self):
        """By the cluster's own pids. Read from outside, which costs far less than a command."""
        processes = self.path("/proc")
        for pid in filter(str.isdecimal, os.listdir(processes)):
            with suppress(OSError), open(f"{processes}/{pid}/cmdline", errors="replace") as file:
                yield pid, file.read().replace("\0", " ").strip()

    def our_processes(self):
        lines = self.command_lines()
        return "".join(f"{pid} {line}\n" for pid, line in lines if re.search(OUR_PROCESSES, line))

    def wait_ended(self, job, timeout_s=None):
        # While it has a step there is no need to ask the controller.
        step = re.compile(rf"slurmstepd: \[({job.replace(',', '|')})[.]")
        wait_until(
            lambda: not any(step.match(line) for _, line in self.command_lines()),
            f"job {job}'s steps to end",
            timeout_s or self.patience_s,
        )
        super().wait_ended(job, timeout_s)

    def install(self, options=f"--store {STORE}"):
        """Do as an administrator does: run `install`, and make the edits that it prints."""
        printed = self.run(f"gpu-metrics install slurm {options}")
        for file, lines in re.findall(r"In (/\S+), add[^:]*:\n((?: {6,}\S.*\n)+)", printed):
            with self.path(file).open("a") as edited:
                edited.writelines(f"{line.strip()}\n" for line in lines.splitlines())
        self.reconfigure()
        return printed

    def install_exporter(self):
        options = "--quiet --no-index --no-compile --find-links /srv/setup/wheels"
        self.run(f"/opt/gpu-metrics/bin/pip install {options} 'gpu-metrics[exporter]'")

    def reconfigure(self):
        def generation(node):
            """From 23.11 a slurmd reloads by starting anew."""
            if self.release >= (23, 11):
                return self.attempt("cat /run/slurmd.pid", host=node).stdout
            return self.path(f"/srv/log/{node}").read_bytes().count(b"got reconfigure request")

        before = {node: generation(node) for node in NVML_ORDER}
        self.run("scontrol reconfigure")
        wait_until(lambda: all(generation(n) != old for n, old in before.items()), "the slurmds")
        for node in NVML_ORDER:
            # It answers once it has reloaded.
            self.attempt("scontrol show slurmd", host=node)
        wait_until(self.is_idle, "idle nodes")

    def wait_for_processes_on_gpus(self, node, count):
        listed = self.gpus[node].folder / "processes"
        wait_until(lambda: len(listed.read_text().splitlines()) >= count, "the GPUs' processes")

    def wait_for_loads(self, util_pct, count=1):
        def begun():
            files = [file for node in ("node1", "node2") for file in self._load_files(node)]
            return sum(file.read_text().count(f" {util_pct}e-2 ") for file in files)

        wait_until(lambda: begun() >= count, "the loads")

    def _load_files(self, node):
        return self.gpus[node].folder.glob("load.*")

    def configure(self, **keys):
        keys = {"store": STORE, **keys}
        self.path(CONFIG).write_text("".join(f"{key}: {value}\n" for key, value in keys.items()))

    def reset(self):
        """Back to a fresh installation with no jobs. The store and accounting keep ended ones."""
        if jobs := self.run("squeue -h -o %F").split():
            self.attempt(f"scancel {' '.join(set(jobs))}")
            wait_until(lambda: not self.run("squeue -h"), "the jobs to end")
        self.wait_for_our_processes()
        self.configure()
        shutil.rmtree(self.path("/etc/gpu-metrics/templates"), ignore_errors=True)
        self.path("/etc/gpu-metrics/advice.yaml").unlink(missing_ok=True)
        self.path(GO).unlink(missing_ok=True)
        # Homes hold personal stores, resume points, and the files that tell jobs to go on.
        for folder in (self.path("/root"), *self.path("/home").iterdir()):
            _empty(folder)
        for folder in self.path(STORE).glob("*/*/o[pw]e[nd]"):  # open and owed
            _empty(folder)
        for node in NVML_ORDER:
            for folder in _LEFT_ON_A_NODE:
                _empty(self.path(folder, node))
            for hook_folder in self.path("/run/gpu-metrics", node).glob("[0-9]*"):
                shutil.rmtree(hook_folder)
            for file in self.path("/run/gpu-metrics/node", node).glob("warnings*"):
                file.unlink()
        for gpus in self.gpus.values():
            gpus.reset()
        self.forget_syslog()

    def forget_syslog(self):
        self._syslog_seen = len(self._syslog_lines())

    def _syslog_lines(self):
        return self.path("/srv/log/syslog").read_text().splitlines()

    def syslog(self):
        """Our lines since the last reset."""
        lines = self._syslog_lines()[self._syslog_seen :]
        return [line for line in lines if re.search(r" gpu-metrics(\[\d+\])?:", line)]

    def logs(self):
        files = sorted(self.path("/srv/log").glob("*")) if self._pids else []
        return "\n".join(
            f"{file.name}: {line}"
            for file in files
            if file.name not in ("calls", "hooks", "told")
            for line in file.read_text(errors="replace").splitlines()[-15:]
            if "pmix" not in line
        )


def _empty(folder):
    for path in folder.glob("*"):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def _child_of(process):
    def child():
        return subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True).stdout

    return wait_until(child, "a child process").decode().split()[0]
