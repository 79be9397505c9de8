"""Installed hooks, running samplers and users' programs name these. None may move."""

import importlib.util
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from gpu_metrics.base.deployables import DEPLOYABLES
from gpu_metrics.schedulers.slurm import node_state

RUN_BY_PATH = [
    "gpu_metrics.__main__",
    "gpu_metrics.sampler.__main__",
    "gpu_metrics.schedulers.slurm.launcher",
    "gpu_metrics.schedulers.slurm.finisher",
    "gpu_metrics.schedulers.slurm.closing",
    "gpu_metrics.schedulers.slurm.orphans",
    "gpu_metrics.schedulers.slurm.mail",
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


def test_the_supervisor_is_where_installed_flux_plugins_look_for_it():
    assert (DEPLOYABLES / "flux_plugin/supervisor.sh").is_file()


def test_a_nodes_runs_are_where_installed_hooks_and_running_samplers_keep_them():
    folders = node_state.HOOK_ROOT, node_state.RUNS_IN_MEMORY
    assert folders == (Path("/run/gpu-metrics"), Path("/run/gpu-metrics/node/runs"))


def test_a_run_folder_has_the_marks_that_installed_hooks_leave():
    run = node_state.RunFolder(Path("7.node1.1800000000.000"))
    assert (run.orphaned_mark.name, run.overdue_mark.name) == ("orphaned", "overdue")
