"""A job's figures for Python programs.

docs/researchers/python.md describes it, and it is a promise.
"""

import html
import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any, TextIO, cast

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.query.cluster import choose_cluster, is_one_cluster
from gpu_metrics.query.show import JobOrArray, find_as_asked
from gpu_metrics.query.timelines import timelines_of
from gpu_metrics.report.render import render, render_array
from gpu_metrics.report.timeline_rows import TimelineRow

# The chosen cluster and the log are the whole process's.
_ONE_AT_A_TIME = threading.Lock()
# The sandbox has an origin of its own, so the page's script cannot reach the notebook.
_FRAME = (
    '<iframe title="{title}" sandbox="allow-scripts" allow="clipboard-write" srcdoc="{page}" '
    'style="width:100%;height:720px;border:0;resize:vertical"></iframe>'
)
# Or a link within the page would load the notebook's own address in the frame.
_OWN_BASE = '<base href="about:srcdoc">'


class LoadError(Exception):
    """There are no such figures, or they cannot be read. The message says why, in one line."""


class LoadedRun:
    """One run of a job, or a whole array. `load` makes it, and a notebook shows its report."""

    def __init__(self, found: JobOrArray, settings: Settings, warnings: list[str]) -> None:
        self._found, self._settings = found, settings
        self.summary = cast(dict[str, Any], found.summary)
        """The fields of summary.json, which docs/reference/metrics.md describes."""
        self.warnings = warnings
        """What `gpu-metrics show` would have said on standard error."""

    def timeline(self) -> list[TimelineRow]:
        """A row for each GPU and slice of time. It raises LoadError if no timeline is kept."""
        with _as_library(self.warnings):
            timelines = timelines_of(self._found, self._settings)
            return [row for timeline in timelines for row in timeline.rows()]

    def __repr__(self) -> str:
        job = self.summary["job"]
        return f"<gpu_metrics.LoadedRun {job['display_id']} {job['name']!r} {job['state']}>"

    def _repr_html_(self) -> str:
        job, array = self._found
        with _as_library(self.warnings):
            if array:
                page = render_array("html", *array, self._settings)
            else:
                assert job
                page = render("html", *job, self._settings)
        page = page.replace("<head>", f"<head>{_OWN_BASE}", 1)
        title = f"The GPU report of job {self.summary['job']['display_id']}"
        return _FRAME.format(title=html.escape(title), page=html.escape(page))


def load(
    job: int | str | os.PathLike[str],
    *,
    restart: int | None = None,
    array: bool = False,
    cluster: str | None = None,
) -> LoadedRun:
    """Finds a job as `gpu-metrics show` does, or raises LoadError.

    `job` is an id, "last", or the path of a summary or of the folder of `run --output`.
    The keywords are that command's --restart, --array and --cluster.
    """
    name = _name_of(job)
    if array and restart is not None:
        raise LoadError("an array covers every restart: leave out `restart`")
    if cluster is not None and not is_one_cluster(cluster):
        raise LoadError(f"'{cluster}' is not the name of one cluster")
    warnings: list[str] = []
    with _as_library(warnings):
        choose_cluster(cluster)
        settings = load_settings()
        found = find_as_asked(settings, name, restart, wants_array=array)
    return LoadedRun(found, settings, warnings)


def _name_of(job: object) -> str | Path:
    """No shell has expanded a tilde."""
    if isinstance(job, os.PathLike):
        return Path(os.path.expanduser(job))
    if isinstance(job, str):
        return os.path.expanduser(job)
    # NumPy's integers, as from a column of ids, are no `int`.
    if hasattr(job, "__index__") and not isinstance(job, bool):
        return str(job.__index__())
    raise TypeError(f"a job is named by an int, a str or a path, not by a {type(job).__name__}")


class _NoTerminal(io.StringIO):
    """Gets no progress bar, and passes on what the program's other threads write."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(text)


@contextmanager
def _as_library(warnings: list[str]) -> Iterator[None]:
    """Nothing is printed or logged, and an expected failure becomes a LoadError."""
    with _ONE_AT_A_TIME:
        handlers, level = log.logger.handlers, log.logger.level
        log.warn_once.cache_clear()
        log.divert_to(lambda line: None if line in warnings else warnings.append(line))
        try:
            with redirect_stderr(_NoTerminal(sys.stderr)):
                yield
        except (Failure, OSError) as error:
            raise LoadError(describe(error)) from None
        finally:
            log.send_to(*handlers, level=level)
