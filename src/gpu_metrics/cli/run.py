import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from gpu_metrics.base import log, proc
from gpu_metrics.base.errors import describe
from gpu_metrics.base.files import make_folder
from gpu_metrics.base.options import option_type
from gpu_metrics.base.text import readable
from gpu_metrics.base.waiting import in_time
from gpu_metrics.cli.common import absolute_path, complete_path, tell
from gpu_metrics.config.duration import parse_interval_s
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings, personal_store
from gpu_metrics.finish.duties import OwnFilesDuty
from gpu_metrics.finish.personal_store import finish_as_owner
from gpu_metrics.finish.pipeline import EndedRun
from gpu_metrics.marks.wire import PIPES_VARIABLE
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.report.columns import terminal_is_ascii
from gpu_metrics.report.render import render
from gpu_metrics.schedulers.flux.ids import decode
from gpu_metrics.schedulers.launching import site_stall_limits
from gpu_metrics.schedulers.standalone.command import become, exit_like, run_to_end
from gpu_metrics.schedulers.standalone.sampling import (
    JOB_ID_VARIABLE,
    LocalSampler,
    local_allocation,
)
from gpu_metrics.store.open_runs import OpenRun

OUTPUT_NAMES = {"json": "summary.json", "text": "report.txt", "html": "report.html"}
MAX_NAME_LENGTH = 120
# Signals are blocked by then, so a hung home folder would hold the caller for good.
REPORT_TIMEOUT_S = 60


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--output",
    metavar="DIR",
    callback=absolute_path,
    shell_complete=complete_path,
    help="Write summary.json, report.txt and report.html in DIR.",
)
@click.option(
    "--interval",
    "interval_s",
    type=option_type("duration", parse_interval_s),
    help="How often the GPUs are read, from 1s to 10s.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(output: Path | None, interval_s: float | None, command: tuple[str, ...]) -> None:
    """Run a command, and measure the GPUs that it can see.

    This needs no scheduler and no root. COMMAND keeps its own input, output, signals and exit
    status. When it ends, the report goes to standard error.
    """
    # As we were given it. Python adds LC_CTYPE to its own.
    environ = proc.environ_of("self")
    log.divert_to(_tell_if_possible)
    settings, store, sampler = Settings(), None, None
    with _told_and_passed("using the default settings"):
        settings = load_settings()
    with _told_and_passed("running the command unmeasured"):
        with _told_and_passed("this run will not be kept"):
            # Now, so that a home that cannot be written is told of before the command runs.
            make_folder(Path(personal_store()["root"]), 0o700)
            store = personal_store()
        allocation = local_allocation([], interval_s or settings.interval_s, store)
        allocation["stall_limits"] = site_stall_limits(settings)
        sampler = LocalSampler(allocation)
    try:
        if sampler is None:
            become(command, environ)
        pipes = ":".join(filter(None, (str(sampler.marks_pipe), environ.get(PIPES_VARIABLE))))
        ours = {JOB_ID_VARIABLE: allocation["job"]["id"], PIPES_VARIABLE: pipes}
        status, usage = run_to_end(command, environ | ours)
    except (OSError, ValueError) as error:
        if sampler:
            with _told_and_passed("its checkpoint is left"):
                _discard(sampler.stop(), store)
        _tell_if_possible(f"cannot run '{command[0]}': {getattr(error, 'strerror', error)}")
        sys.exit(126 if isinstance(error, PermissionError) else 127)

    def report() -> None:
        facts = JobFacts(
            name=readable(shlex.join(command))[:MAX_NAME_LENGTH],
            state="FAILED" if status else "COMPLETED",
            exit_code=f"{max(status, 0)}:{max(-status, 0)}",
            parent_id=_enclosing_job(environ),
            user_supplied=True,
            cpus=len(os.sched_getaffinity(0)),
            cpu_used_s=round(usage.ru_utime + usage.ru_stime, 3),
            host_mem_peak_mib=round(usage.ru_maxrss / 1024, 1),
        )
        _report(EndedRun([sampler.stop()], facts), settings, store, output)

    try:
        with _told_and_passed("no report"):
            in_time(report, REPORT_TIMEOUT_S, "a file system")
    finally:
        exit_like(status)


def _enclosing_job(environ: dict[str, str]) -> str | None:
    flux_id = decode(environ.get("FLUX_JOB_ID") or environ.get("FLUX_ENCLOSING_ID", ""))
    return str(flux_id) if flux_id else environ.get("SLURM_JOB_ID")


def _report(
    run: EndedRun, settings: Settings, store: StoreSpec | None, output: Path | None
) -> None:
    duties = [OwnFilesDuty(output, settings, OUTPUT_NAMES)] if output else []
    outcome = finish_as_owner(run, store, duties, settings)
    report = render("text", *outcome, settings, ascii=terminal_is_ascii())
    click.echo("\n" + report, nl=False, err=True)


def _discard(part: NodePart, store: StoreSpec | None) -> None:
    if store:
        open_run = OpenRun.of(part["job"], store)
        open_run.remove(list(open_run.names()))
        open_run.remove_if_empty()


@contextmanager
def _told_and_passed(consequence: str) -> Iterator[None]:
    """Nothing that goes wrong with measuring may stop the command, not even a bug of ours."""
    try:
        yield
    except Exception as error:
        _tell_if_possible(f"{describe(error)}; {consequence}")


def _tell_if_possible(line: str) -> None:
    with suppress(OSError):
        tell(line)
