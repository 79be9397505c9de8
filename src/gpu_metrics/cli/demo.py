import tempfile
import time
from pathlib import Path

import click
from click.core import ParameterSource

from gpu_metrics.base.errors import failure_told, needing_extra
from gpu_metrics.base.files import make_folder
from gpu_metrics.cli.common import DURATION, tell
from gpu_metrics.cli.fleet import FOLDER, write_files
from gpu_metrics.cli.web import port_option
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import EVERYONE, Settings
from gpu_metrics.devices.simulated import PROFILES
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.query.fleet import survey_fleet
from gpu_metrics.query.simulated import simulated_site
from gpu_metrics.report.columns import terminal_is_ascii
from gpu_metrics.report.fleet.page import fleet_files
from gpu_metrics.report.render import FORMATS, render
from gpu_metrics.schedulers.standalone.sampling import LocalSampler, local_allocation


@click.command()
@click.option(
    "--duration",
    "duration_s",
    type=DURATION,
    default="9s",
    show_default=True,
    help="How long the simulated job runs.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(FORMATS),
    default="text",
    show_default=True,
    help="The format of the report.",
)
@click.option(
    "--fleet",
    is_flag=True,
    help="Instead of one job's report, write the page of `gpu-metrics fleet` for a simulated "
    "cluster.",
)
@click.option(
    "--output",
    "folder",
    metavar="DIR",
    type=FOLDER,
    help="The folder in which --fleet writes.  [default: a new temporary folder]",
)
@click.option(
    "--web",
    is_flag=True,
    help="Instead of one job's report, serve the pages of `gpu-metrics web` for a few weeks of "
    "simulated jobs.",
)
@port_option
def demo(
    duration_s: float, form: str, fleet: bool, folder: Path | None, web: bool, port: int
) -> None:
    """Measure a short job on simulated GPUs, and print its report.

    The demo needs no GPU, no scheduler and no set-up.
    """
    if folder and not fleet:
        raise click.UsageError("--output goes with --fleet.")
    if _is_given("port") and not web:
        raise click.UsageError("--port goes with --web.")
    is_about_job = _is_given("duration_s") or _is_given("form")
    if web:
        if fleet or is_about_job:
            raise click.UsageError("--web takes no other option but --port.")
        _serve(port)
    elif fleet:
        if is_about_job:
            raise click.UsageError("--fleet writes a folder: leave out --duration and --format.")
        _show_fleet(folder or Path(tempfile.mkdtemp(prefix="gpu-metrics-fleet-")))
    else:
        _show_job(duration_s, form)


def _is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) == ParameterSource.COMMANDLINE


def _serve(port: int) -> None:
    with needing_extra("web"):
        from gpu_metrics.web import server
        from gpu_metrics.web.demo import simulated_pages
    with server.until_stopped(), server.listen(port) as listener:
        tell("simulating four weeks of a small centre's jobs")
        with simulated_pages() as make_app:
            server.serve(make_app, listener, click.echo)


def _show_fleet(folder: Path) -> None:
    make_folder(folder)
    tell("simulating four weeks of a small centre's jobs")
    with simulated_site() as (settings, recent):
        files = fleet_files(survey_fleet(settings, recent, is_simulated=True), settings)
    write_files(folder, files, EVERYONE)


def _show_job(duration_s: float, form: str) -> None:
    settings = Settings()
    with failure_told(lambda line: tell(f"{line}; using the default settings")):
        settings = load_settings()
    tell(f"measuring {len(PROFILES)} simulated GPUs for {duration_s:g} s")
    sampler = LocalSampler(local_allocation(list(PROFILES), 1.0, store=None, simulated=True))
    time.sleep(duration_s)
    facts = JobFacts(name="train.sh", state="COMPLETED")
    settings = settings._replace(advice_after_s=0)
    outcome = summarize([sampler.stop()], facts, settings, final=True)
    click.echo(render(form, *outcome, settings, ascii=terminal_is_ascii()), nl=False)
