import time

import click

from gpu_metrics.base.errors import failure_told
from gpu_metrics.cli.common import DURATION, tell
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.devices.simulated import PROFILES
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.report.columns import terminal_is_ascii
from gpu_metrics.report.render import FORMATS, render
from gpu_metrics.schedulers.standalone.sampling import LocalSampler, local_allocation


@click.command()
@click.option("--duration", "duration_s", type=DURATION, default="9s", show_default=True)
@click.option("--format", "form", type=click.Choice(FORMATS), default="text", show_default=True)
def demo(duration_s: float, form: str) -> None:
    """Measure a short job on simulated GPUs, and print its report."""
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
