"""A job's processes, which write in the real sampler's pipe at the test clock's times."""

import os

from gpu_metrics.marks import wire
from gpu_metrics.marks.sender import Sender


class Program:
    def __init__(self, clock, folder, monkeypatch):
        self._clock, self.pipe = clock, folder / "marks"
        os.mkfifo(self.pipe)
        monkeypatch.setenv(wire.PIPES_VARIABLE, str(self.pipe))
        monkeypatch.delenv("SLURM_JOB_ID", raising=False)
        self._now_s = 0
        for module in ("pipes", "sender"):
            monkeypatch.setattr(f"gpu_metrics.marks.{module}.monotonic", lambda: self._now_s)

    def at(self, age_s, action, *arguments):
        """The sampler sleeps through that moment, so the action gets a clock of its own."""

        def act():
            self._now_s = age_s
            action(*arguments)

        self._clock.at(age_s, act)

    def process(self):
        sender = Sender()
        assert sender.pipes.is_any_open()
        return sender

    def phase(self, process, name, from_s, to_s=None):
        is_begun = []
        self.at(from_s, lambda: is_begun.append(process.begin(name.encode())))
        if to_s is not None:
            self.at(to_s, lambda: is_begun[0] and process.end(name.encode()))

    def mark(self, age_s, *name):
        self.at(age_s, self.process().pipes.send, wire.MARK, *map(str.encode, name))

    def write(self, age_s, content):
        self.at(age_s, os.write, os.open(self.pipe, os.O_RDWR | os.O_NONBLOCK), content)
