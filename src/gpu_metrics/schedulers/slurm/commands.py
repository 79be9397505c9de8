"""The one place where Slurm's programs are run."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

from gpu_metrics.errors import Failure
from gpu_metrics.store.turns import NoTurn

TIMEOUT_S = 30


class SlurmError(Failure):
    pass


Pace = Callable[[], AbstractContextManager[None]]
_paces: list[Pace] = [nullcontext]


@contextmanager
def accounting_paced_by(pace: Pace) -> Iterator[None]:
    """Inside, each call to slurmdbd first waits for its turn."""
    _paces.append(pace)
    try:
        yield
    finally:
        _paces.pop()


@contextmanager
def accounting_turn() -> Iterator[None]:
    try:
        with _paces[-1]():
            yield
    except NoTurn as error:
        raise SlurmError(str(error)) from None


def run(
    *command: str, environ: Mapping[str, str] | None = None, timeout_s: float = TIMEOUT_S
) -> subprocess.CompletedProcess[bytes]:
    if environ is None:
        # A user's own defaults would filter or reshape the output.
        defaults = ("SACCT_", "SQUEUE_", "SCONTROL_")
        environ = {
            name: value for name, value in os.environ.items() if not name.startswith(defaults)
        }
        environ["SLURM_TIME_FORMAT"] = "%s"
    try:
        done = subprocess.run(
            command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout_s
        )
    except OSError as error:
        raise SlurmError(f"cannot run {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} did not answer in {timeout_s:g} s") from None
    if done.returncode:
        lines = os.fsdecode(done.stderr.strip() or done.stdout.strip()).splitlines()
        raise SlurmError(f"{command[0]} failed: {lines[-1].strip() if lines else done.returncode}")
    return done


def output(*command: str, timeout_s: float = TIMEOUT_S) -> str:
    return os.fsdecode(run(*command, timeout_s=timeout_s).stdout)


def release(program: str) -> tuple[int, int]:
    """Such as (22, 5)."""
    found = re.search(r"(\d+)\.(\d+)", output(program, "-V", timeout_s=5))
    if not found:
        raise SlurmError(f"{program} -V printed no version")
    return int(found[1]), int(found[2])


def squeue(fields: list[str], *options: str) -> list[dict[str, str]]:
    delimiter = _delimiter()
    columns = ",".join(f"{field}:{delimiter}" for field in fields)
    return _rows(
        output("squeue", "--noheader", "--all", f"--Format={columns}", *options), fields, delimiter
    )


def sacct(fields: list[str], *options: str, timeout_s: float = TIMEOUT_S) -> list[dict[str, str]]:
    delimiter = _delimiter()
    layout = (
        "--noheader",
        "--parsable",
        f"--delimiter={delimiter}",
        f"--format={','.join(fields)}",
    )
    with accounting_turn():
        printed = output("sacct", *layout, *options, timeout_s=timeout_s)
    return _rows(printed, fields, delimiter)


def running_config(timeout_s: float = TIMEOUT_S) -> list[tuple[str, str]]:
    printed = output("scontrol", "show", "config", timeout_s=timeout_s)
    return re.findall(r"^(\S+) += (.*)$", printed, re.MULTILINE)


def cluster_name() -> str:
    return dict(running_config())["ClusterName"]


def _delimiter() -> str:
    """A job's name may hold any bytes, but not ones that did not exist when it was submitted."""
    return f"|{os.urandom(8).hex()}|"


def _rows(text: str, fields: list[str], delimiter: str) -> list[dict[str, str]]:
    *cells, _ = text.split(delimiter)
    if len(cells) % len(fields):
        raise SlurmError(f"Slurm printed {len(cells)} values for rows of {len(fields)}")
    rows = [cells[start : start + len(fields)] for start in range(0, len(cells), len(fields))]
    # The line break lands before each row's first value.
    return [dict(zip(fields, [first.strip(), *rest], strict=True)) for first, *rest in rows]
