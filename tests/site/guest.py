"""A virtual machine with no network, and in it systemd, cgroup v2, Linux's NFS server and Slurm."""

import json
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from tests.cluster import HERE as CLUSTER
from tests.cluster import PATH, REPOSITORY, wait_until
from tests.cluster.slurm_user import SlurmUser
from tests.standin import StandIn, build_library

STORE = "/shared/store"
COMMAND_TIMEOUT_S = 400
_INIT = 'init=/bin/sh -- -c "mount /dev/vdb /opt; exec /opt/setup/init.sh"'


class Guest(SlurmUser):
    patience_s = 240

    def __init__(self, folder, scratch):
        """`folder` is from scripts/build-guest. Nothing that the guest writes is kept."""
        self._folder, self._scratch = folder, scratch
        self._stand_in = None

    def __enter__(self):
        self._make_own_disk()
        root, (ours, theirs) = self._folder / "root", socket.socketpair()
        with theirs:
            self._qemu = subprocess.Popen(
                [
                    *("qemu-system-x86_64", "-nographic", "-nodefaults", "-nic", "none"),
                    *("-smp", "2", "-m", "3G", "-snapshot"),
                    *("-kernel", max(root.glob("boot/vmlinuz-*"))),
                    *("-initrd", max(root.glob("boot/initrd.img-*"))),
                    *("-append", f"root=/dev/vda rw console=ttyS0 mitigations=off {_INIT}"),
                    *("-drive", f"file={self._folder}/disk.img,format=raw,if=virtio"),
                    *("-drive", f"file={self._scratch}/opt.img,format=raw,if=virtio"),
                    *("-serial", f"file:{self._scratch}/console"),
                    *("-chardev", f"socket,id=agent,fd={theirs.fileno()}"),
                    *("-serial", "chardev:agent"),
                ],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        ours.settimeout(COMMAND_TIMEOUT_S)
        self._agent = ours.makefile("rw")
        try:
            assert self._agent.readline().endswith("ready\n")
        except BaseException:
            print((self._scratch / "console").read_text(errors="replace")[-4000:])
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._qemu.kill()
        self._qemu.wait()

    def _make_own_disk(self):
        """The package is installed from outside, by the guest's Python: inside it takes minutes."""
        opt, root = self._scratch / "opt", self._folder / "root"
        setup = shutil.copytree(Path(__file__).with_name("files"), opt / "setup")
        for program in CLUSTER.glob("gpu-*"):
            shutil.copy(program, setup)
        build_library(setup)
        self._stand_in = StandIn(setup / "gpus")
        (setup / "gpus/positions").write_text("0 1 2 3\n")
        (setup / "gpus/constrained").touch()
        version = (root / "usr/bin/python3").readlink().name.removeprefix("python")
        pip = [sys.executable, "-m", "pip", "--quiet", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "wheel", "--no-deps", "-w", self._scratch, REPOSITORY], check=True)
        download = ["download", "--only-binary=:all:", f"--python-version={version}"]
        wheels = self._scratch.glob("*.whl")
        subprocess.run([*pip, *download, "-d", setup / "wheels", *wheels], check=True)
        install = (
            "python3 -m venv /opt/gpu-metrics && /opt/gpu-metrics/bin/pip install --quiet "
            "--no-index --no-cache-dir --find-links /opt/setup/wheels gpu-metrics"
        )
        inside = 'mount --bind "$1" "$2/opt" && chroot "$2" sh -c "$3"'
        command = ["unshare", "--mount", "sh", "-c", inside, "sh", opt, root, install]
        subprocess.run(command, env={"PATH": PATH}, check=True, umask=0o022)
        subprocess.run(["chmod", "-R", "a+rX", opt], check=True)
        subprocess.run(["mkfs.ext4", "-q", "-d", opt, f"{opt}.img", "300M"], check=True)

    def attempt(self, command, user="root", host=None):
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        home = "/root" if user == "root" else f"/home/{user}"
        environ = ["env", "-i", f"PATH={PATH}", f"HOME={home}", "LANG=C.UTF-8"]
        limit = ["timeout", str(COMMAND_TIMEOUT_S - 20)]
        words = [*limit, *become, *environ, "bash", "-c", f"cd; {command}"]
        print(json.dumps(words), file=self._agent, flush=True)
        return subprocess.CompletedProcess(command, *json.loads(self._agent.readline()))

    def start_slurm(self):
        self.run("mariadb -e 'create database if not exists slurm_acct_db'")
        self.run("systemctl restart slurmdbd")
        wait_until(lambda: self.attempt("ss -Hltn sport 6819").stdout, "slurmdbd", self.patience_s)
        self.run("systemctl restart slurmctld slurmd")
        wait_until(self.is_idle, "an idle node", self.patience_s)

    def install(self):
        """Do as an administrator does: run `install`, and take the steps that it prints."""
        printed = self.run(f"gpu-metrics install slurm --store {STORE} --store-user gpustore")
        for file, line in re.findall(r"In (/\S+), add[^:]*:\n +(.*)", printed):
            self.run(f"echo '{line}' >>{file}")
        for command in re.findall(r"(?m)^ {7}(s(?:control|ystemctl) .*)", printed):
            self.run(command)
        wait_until(self.is_idle, "an idle node", self.patience_s)

    def stand_in(self):
        """With the loads that the guest's GPUs have had so far."""
        for file in self._stand_in.folder.glob("load.*"):
            file.write_text(self.run(f"cat /opt/setup/gpus/{file.name}"))
        return self._stand_in

    def journal(self):
        return self.attempt("journalctl --no-pager -n 60 -o short-monotonic").stdout
