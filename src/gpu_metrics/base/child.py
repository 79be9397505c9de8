"""Work in a forked child, which may change its identity, crash or hang without harm to us."""

import json
import os
import select
import signal
from collections.abc import Callable
from typing import Any

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.waiting import NoAnswer


class ChildDied(Failure):
    pass


def in_child(work: Callable[[], object], timeout_s: float, whom: object) -> Any:
    """What `work` returned, by way of JSON. What it raised becomes a Failure."""
    read_end, write_end = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            _answer(work, write_end)
        finally:
            os._exit(0)
    os.close(write_end)
    with open(read_end, "rb") as pipe:
        if not select.select([pipe], [], [], timeout_s)[0]:
            # Not waited for: stuck in the kernel, it may never die.
            os.kill(child, signal.SIGKILL)
            raise NoAnswer(f"{whom} did not answer in {timeout_s:g} s")
        answer = pipe.read()
    os.waitpid(child, 0)
    try:
        result, problem = json.loads(answer)
    except ValueError:
        raise ChildDied(f"{whom}: the process died") from None
    if problem:
        raise Failure(problem)
    return result


def _answer(work: Callable[[], object], pipe: int) -> None:
    # It must not keep our locks, nor get at our files.
    os.dup2(pipe, 3)
    os.closerange(4, os.sysconf("SC_OPEN_MAX"))
    try:
        answer = json.dumps([work(), None])
    except Exception as error:
        answer = json.dumps([None, describe(error)])
    with open(3, "w") as file:
        file.write(answer)
