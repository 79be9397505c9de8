"""Installed hooks, running samplers and users' programs name these. None may move."""

import importlib.util
from importlib.metadata import entry_points

import pytest

RUN_BY_PATH = [
    "gpu_metrics.__main__",
    "gpu_metrics.sampler.__main__",
    "gpu_metrics.schedulers.slurm.launcher",
    "gpu_metrics.schedulers.slurm.finisher",
    "gpu_metrics.schedulers.slurm.closing",
    "gpu_metrics.schedulers.slurm.orphans",
    "gpu_metrics.schedulers.flux.launcher",
    "gpu_metrics.schedulers.flux.finisher",
    "gpu_metrics.schedulers.flux.housekeeping",
    "gpu_metrics.schedulers.flux.option",
]


@pytest.mark.parametrize("module", [*RUN_BY_PATH, "gpu_metrics.collectors.api"])
def test_a_module_that_others_name_is_there(module):
    assert importlib.util.find_spec(module)


def test_the_installed_command_keeps_its_target():
    (script,) = entry_points(group="console_scripts", name="gpu-metrics")
    assert script.value == "gpu_metrics.cli.main:main"
