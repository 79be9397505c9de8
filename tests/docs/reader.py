"""Somebody who types a page's `sh` blocks into a shell, from top to bottom."""

import re
import shlex

from tests.cluster import wait_until
from tests.docs.manual import commands_in, page
from tests.docs.not_run import can_run

# The commands that run until they are stopped, and what each prints once it has started.
UNTIL_STOPPED = {"gpu-metrics bridge": "keeping the maps", "gpu-metrics web": "http://127.0.0.1"}
_EXAMPLE_FILES = r"""
mkdir -p bin; ln -s "$(command -v python3)" bin/python
echo 'print("trained")' >train.py
printf '#!/bin/sh\npython train.py\n' >train.sh
tar -cf data.tar train.py
"""


class Reader:
    def __init__(self, attempt, folder, names=(), launcher=""):
        """`attempt` types a command. `names` gives the real word for each of the examples' words.

        `launcher` is a command such as srun, inside which the blocks are typed.
        """
        self.names = dict(names)
        self._attempt, self._folder, self._launcher = attempt, folder, launcher
        assert attempt(f"mkdir {folder}").returncode == 0
        self._run(_EXAMPLE_FILES)

    def follow(self, name):
        """Types the page's blocks, and yields each with its output before typing the next."""
        started = 0
        try:
            for block in page(name).sh_blocks:
                script = "\n".join(filter(can_run, commands_in(self.with_real_names(block))))
                if script in UNTIL_STOPPED:
                    started += 1
                    yield block, self._start(script, f"server{started}")
                elif script:
                    yield block, self._run(script, self._launcher)
        finally:
            for number in range(started, 0, -1):
                self._interrupt(f"server{number}")

    def follow_all(self, name):
        return "".join(output for _, output in self.follow(name))

    def with_real_names(self, block):
        pattern = "|".join(map(re.escape, self.names))
        return re.sub(pattern, lambda found: self.names[found[0]], block) if pattern else block

    def _run(self, script, launcher=""):
        shell = f"{launcher} bash -e -o pipefail -c {shlex.quote(script)}"
        done = self._attempt(f"cd {self._folder} && PATH=$PWD/bin:$PATH {shell}")
        output = done.stdout + done.stderr
        assert done.returncode == 0, f"{script}\nexited with {done.returncode}:\n{output}"
        assert "Traceback" not in output, f"{script}\n{output}"
        return output

    def _start(self, command, name):
        # A shell has its background commands ignore Ctrl-C.
        server = f"env --default-signal=INT {command} & echo $! >{name}.pid"
        self._run(f"(set +e; {server}; wait $!; echo $? >{name}.status) &>{name}.output &")

        def output_once_started():
            output = self._read(f"{name}.output")
            assert not self._read(f"{name}.status"), f"{command} has ended:\n{output}"
            return UNTIL_STOPPED[command] in output and output

        return wait_until(output_once_started, f"{command} to start")

    def _interrupt(self, name):
        self._run(f"kill -INT $(cat {name}.pid)")
        status = wait_until(lambda: self._read(f"{name}.status"), f"{name} to stop")
        assert status == "0\n", self._read(f"{name}.output")

    def _read(self, name):
        return self._attempt(f"cat {self._folder}/{name}").stdout
