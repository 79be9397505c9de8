"""Lets Ansible reach a host of the test cluster, which has no ssh."""

import shutil
import subprocess

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.connection import ConnectionBase

DOCUMENTATION = """
name: namespaces
short_description: Enters the namespaces of a host of the test cluster
description: A host without a root is unreachable.
options:
  root:
    description: The host's root folder as seen from outside, which is /proc/PID/root.
    vars: [{name: namespaces_root}]
"""
_ENVIRON = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"}
_NAMESPACES = ("--mount", "--net", "--pid", "--uts", "--ipc", "--cgroup")


class Connection(ConnectionBase):
    transport = "namespaces"
    has_pipelining = True

    def _connect(self):
        if not self.get_option("root"):
            raise AnsibleConnectionFailure("this host is switched off")
        self._connected = True
        return self

    def is_pipelining_enabled(self, wrap_async=False):
        return True

    def exec_command(self, cmd, in_data=None, sudoable=True):
        self._connect()
        pid = self.get_option("root").split("/")[2]
        command = ["nsenter", "--target", pid, *_NAMESPACES, "sh", "-c", cmd]
        done = subprocess.run(command, input=in_data or b"", capture_output=True, env=_ENVIRON)
        return done.returncode, done.stdout, done.stderr

    def put_file(self, in_path, out_path):
        shutil.copyfile(in_path, self._connect().get_option("root") + out_path)

    def fetch_file(self, in_path, out_path):
        shutil.copyfile(self._connect().get_option("root") + in_path, out_path)

    def close(self):
        self._connected = False
