"""The one place where Slurm's programs are run."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NoReturn, TypeVar

from gpu_metrics.base.errors import Failure

TIMEOUT_S = 30
_LEAST_SLICE_S = 30

T = TypeVar("T")


class SlurmError(Failure):
    def __init__(self, message: str, printed: str = "") -> None:
        super().__init__(message)
        self.printed = printed


_cluster: str | None = None


def use_cluster(name: str | None) -> None:
    """From now on, ask about that cluster. None is this host's own."""
    global _cluster
    _cluster = name


def chosen_cluster() -> str | None:
    return _cluster


def environment() -> dict[str, str]:
    """Without the user's own defaults, which would filter, reshape or redirect the output."""
    defaults = ("SACCT_", "SQUEUE_", "SCONTROL_", "SINFO_", "SCANCEL_", "SLURM_CLUSTERS")
    environ = {name: value for name, value in os.environ.items() if not name.startswith(defaults)}
    # Or `fed_display` would bring in the jobs of a federation's other clusters.
    environ |= {f"{program}_LOCAL": "1" for program in ("SACCT", "SQUEUE", "SCONTROL", "SINFO")}
    # So that no time, given or printed, falls in an hour that a clock change repeats.
    environ |= {"SLURM_TIME_FORMAT": "%s", "TZ": "UTC0"}
    return environ | ({"SLURM_CLUSTERS": _cluster} if _cluster else {})


def run(
    *command: str, environ: Mapping[str, str] | None = None, timeout_s: float | None = TIMEOUT_S
) -> subprocess.CompletedProcess[bytes]:
    if environ is None:
        environ = environment()
        if "--federation" in command:
            del environ["SACCT_LOCAL"]
        elif _cluster and command[0] == "sacct":
            # It alone does not read SLURM_CLUSTERS.
            command = ("sacct", f"--clusters={_cluster}", *command[1:])
    try:
        done = spawn(command, environ, timeout_s)
    except OSError as error:
        raise SlurmError(f"cannot run {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} did not answer in {timeout_s:g} s") from None
    if done.returncode:
        printed = os.fsdecode(done.stderr.strip() or done.stdout.strip())
        last_line = printed.splitlines()[-1].strip() if printed else done.returncode
        raise SlurmError(f"{command[0]} failed: {last_line}", printed)
    return done


def spawn(
    command: tuple[str, ...], environ: Mapping[str, str], timeout_s: float | None
) -> subprocess.CompletedProcess[bytes]:
    """The fast tests put their fake Slurm here."""
    return subprocess.run(
        command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout_s
    )


def output(*command: str, timeout_s: float | None = TIMEOUT_S) -> str:
    return os.fsdecode(run(*command, timeout_s=timeout_s).stdout)


def become(*command: str) -> NoReturn:
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise SlurmError(f"cannot run {command[0]}: {error.strerror}") from None


def period(first_s: float, last_s: float) -> tuple[str, str]:
    """sacct's options for it. It takes a time of 0 for none."""
    first, last = (
        time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(max(s, 1))) for s in (first_s, last_s)
    )
    return f"--starttime={first}", f"--endtime={last}"


def in_slices(
    first_s: int, last_s: int, ask: Callable[[int, int], T], longest_s: int
) -> Iterator[T]:
    """Asks about a period in slices, which shrink until MaxQueryTimeRange allows them."""
    while True:
        end_s = min(first_s + longest_s, last_s)
        try:
            yield ask(first_s, end_s)
        except SlurmError as error:
            if "Too wide of a date range" not in error.printed or end_s - first_s < _LEAST_SLICE_S:
                raise
            longest_s = (end_s - first_s) // 2
            continue
        if end_s == last_s:
            return
        first_s = end_s


def release(program: str) -> tuple[int, int]:
    """Such as (22, 5)."""
    found = re.search(r"(\d+)\.(\d+)", output(program, "-V", timeout_s=5))
    if not found:
        raise SlurmError(f"{program} -V printed no version")
    return int(found[1]), int(found[2])


def squeue(fields: list[str], *options: str) -> list[dict[str, str]]:
    return _formatted("squeue", fields, options)


def sinfo(fields: list[str], *options: str) -> list[dict[str, str]]:
    return _formatted("sinfo", fields, options)


def _formatted(program: str, fields: list[str], options: tuple[str, ...]) -> list[dict[str, str]]:
    delimiter = _delimiter()
    columns = ",".join(f"{field}:{delimiter}" for field in fields)
    printed = output(program, "--noheader", "--all", f"--Format={columns}", *options)
    return _rows(printed, fields, delimiter)


def sacct(fields: list[str], *options: str, timeout_s: float = TIMEOUT_S) -> list[dict[str, str]]:
    delimiter = _delimiter()
    layout = (
        "--noheader",
        "--parsable",
        f"--delimiter={delimiter}",
        f"--format={','.join(fields)}",
    )
    printed = output("sacct", *layout, *options, timeout_s=timeout_s)
    return _rows(printed, fields, delimiter)


def sacct_table(*options: str, timeout_s: float | None) -> tuple[list[str], list[list[str]]]:
    """The heads and the rows, for columns that only sacct knows, such as those of --format=all."""
    delimiter = _delimiter()
    printed = output(
        "sacct", "--parsable", f"--delimiter={delimiter}", *options, timeout_s=timeout_s
    )
    header, _, body = printed.partition("\n")
    if not header.endswith(delimiter):
        raise SlurmError("sacct printed no table")
    heads = header.split(delimiter)[:-1]
    return heads, _cells(body, len(heads), delimiter)


def running_config(timeout_s: float = TIMEOUT_S) -> list[tuple[str, str]]:
    printed = output("scontrol", "show", "config", timeout_s=timeout_s)
    return re.findall(r"^(\S+) += (.*)$", printed, re.MULTILINE)


def cluster_name() -> str:
    return dict(running_config())["ClusterName"]


def _delimiter() -> str:
    """A job's name may hold any bytes, but not ones that did not exist when it was submitted."""
    return f"|{os.urandom(8).hex()}|"


def _rows(text: str, fields: list[str], delimiter: str) -> list[dict[str, str]]:
    return [dict(zip(fields, row, strict=True)) for row in _cells(text, len(fields), delimiter)]


def _cells(text: str, width: int, delimiter: str) -> list[list[str]]:
    *cells, _ = text.split(delimiter)
    if len(cells) % width:
        raise SlurmError(f"Slurm printed {len(cells)} values for rows of {width}")
    rows = (cells[start : start + width] for start in range(0, len(cells), width))
    # The line break lands before each row's first value.
    return [[first.strip(), *rest] for first, *rest in rows]
