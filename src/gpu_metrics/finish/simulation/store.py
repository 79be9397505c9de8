"""Fills a throw-away store with the simulated centre's runs."""

import os
from pathlib import Path

from gpu_metrics.base.progress import tracked
from gpu_metrics.config.settings import EVERYONE, Settings, user_name
from gpu_metrics.finish.duties import StoreDuty
from gpu_metrics.finish.earlier import add_earlier_runs
from gpu_metrics.finish.pipeline import EndedRun, revise
from gpu_metrics.finish.simulation.centre import CLUSTER, SimulatedRun, runs_before
from gpu_metrics.finish.simulation.parts import facts_of, parts_of
from gpu_metrics.store.layout import UserFolder


def fill_store(folder: Path, end: float, seed: int = 0) -> Settings:
    """With runs that ended before `end`. Returns the settings of a site that lives in `folder`."""
    settings = Settings(
        file=folder / "config.yaml",
        store=folder / "store",
        state_dir=folder / "state",
        store_user=user_name(os.getuid()),
        readers=EVERYONE,
        co2_g_per_kwh=230,
        price_per_kwh=0.25,
        price_per_gpu_hour=1.5,
        currency="EUR",
    )
    settings.store.mkdir(parents=True)
    for run in tracked(list(runs_before(end, seed)), "Simulating jobs"):
        store_run(run, settings)
    return settings


def store_run(run: SimulatedRun, settings: Settings) -> None:
    user, facts = UserFolder(settings.store_for_reading(), CLUSTER, run.uid), facts_of(run)
    outcome = revise(EndedRun(parts_of(run), facts), settings)
    add_earlier_runs(outcome.summary, user, None)
    StoreDuty(user, facts, settings, None).deliver(outcome)
