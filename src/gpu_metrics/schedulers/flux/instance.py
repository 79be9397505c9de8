"""The Flux instance within reach, through flux_plugin/record.py under Flux's own Python."""

import json
import os
import select
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

from gpu_metrics.base import proc
from gpu_metrics.base.deployables import DEPLOYABLES
from gpu_metrics.base.errors import Failure
from gpu_metrics.model import hostlist
from gpu_metrics.schedulers.flux import ids
from gpu_metrics.schedulers.flux.job import FluxJob, parse_job

TIMEOUT_S = 30


class FluxError(Failure):
    pass


class Instance:
    def __init__(self, helper: subprocess.Popen[bytes]) -> None:
        self._helper = helper

    def call(self, name: str, *arguments: object, timeout_s: float = TIMEOUT_S) -> Any:
        assert self._helper.stdin
        assert self._helper.stdout
        with suppress(BrokenPipeError):
            self._helper.stdin.write(json.dumps([name, *arguments]).encode() + b"\n")
        deadline_s, line = time.monotonic() + timeout_s, bytearray()
        # select() fails on a descriptor above 1,023, which a web server may have.
        readable = select.poll()
        readable.register(self._helper.stdout, select.POLLIN)
        while not line.endswith(b"\n"):
            left_s = max(deadline_s - time.monotonic(), 0)
            if not readable.poll(left_s * 1000):
                self._helper.kill()
                raise FluxError(f"Flux did not answer in {timeout_s:g} s")
            if not (piece := os.read(self._helper.stdout.fileno(), 1 << 20)):
                raise FluxError("`flux python` ended, or cannot import Flux's bindings")
            line += piece
        answer = json.loads(line)
        if "error" in answer:
            raise FluxError(f"Flux: {answer['error']}")
        return answer["result"]

    @cached_property
    def _attributes(self) -> dict[str, str]:
        return dict(self.call("attributes", ["hostlist", "statedir", "rundir", "jobid"]))

    @cached_property
    def name(self) -> str:
        known = self._attributes
        first_host = hostlist.expand(known["hostlist"])[0]
        return ids.instance_name(first_host, known["statedir"] or known["rundir"])

    @cached_property
    def parent_id(self) -> str | None:
        """The raw id of the job that this instance runs in."""
        if enclosing := self._attributes["jobid"]:
            return str(ids.decode(enclosing))
        return self.broker_environ.get("SLURM_JOB_ID")

    @cached_property
    def broker_environ(self) -> dict[str, str]:
        """As this node's broker was started. A job shell's is that of rank 0, on every node.

        Empty where the broker is another user's, as is that of a system instance.
        """
        try:
            return proc.environ_of(self.call("broker_pid"))
        except OSError:
            return {}

    def jobs(self, job_ids: list[int]) -> list[FluxJob]:
        """Those that it has, and lets the caller read."""
        found = self.call("documents", job_ids, timeout_s=TIMEOUT_S + len(job_ids) / 100)
        return [
            parse_job(job_id, documents, self.name, self.parent_id)
            for job_id, documents in zip(job_ids, found, strict=True)
            if documents
        ]

    def job(self, job_id: int) -> FluxJob:
        for job in self.jobs([job_id]):
            return job
        raise FluxError(f"Flux has no job {ids.as_f58(job_id)} that you may read")


@contextmanager
def connected(*, to_parent: bool = False) -> Iterator[Instance]:
    """Whether an instance answers shows at the first call."""
    try:
        helper = subprocess.Popen(
            [
                "flux",
                *(["--parent"] if to_parent else []),
                "python",
                DEPLOYABLES / "flux_plugin/record.py",
            ],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
    except OSError as error:
        raise FluxError(f"cannot run flux: {error.strerror}") from None
    try:
        yield Instance(helper)
    finally:
        helper.kill()
        helper.communicate()


@contextmanager
def if_reachable() -> Iterator[Instance | None]:
    """Being outside any instance is no fault."""
    with ExitStack() as stack:
        try:
            instance = stack.enter_context(connected())
            is_there = bool(instance.name)
        except FluxError:
            is_there = False
        yield instance if is_there else None
