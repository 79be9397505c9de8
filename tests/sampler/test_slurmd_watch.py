"""How a Slurm job's sampler notices that its job has gone without an Epilog."""

import os
from contextlib import suppress

import pytest

from gpu_metrics.schedulers.slurm.slurmd_watch import watch_slurmd
from tests.sampler.rig import BEGAN_AT


class Enough(Exception):
    pass


@pytest.fixture
def watched(clock, tmp_path):
    """Watches a slurmd for ten minutes. Returns the lines that the asking command printed."""
    (tmp_path / "pid").write_text(str(os.getpid()))
    printed = tmp_path / "printed"
    printed.touch()

    def stop():
        raise Enough

    def watch(script="echo asked", nodes="n"):
        slurmd = {"pid": os.getpid(), "pid_file": tmp_path / "pid", "spool_dir": str(tmp_path)}
        slurmd["orphan_command"] = ["/bin/sh", "-c", f"exec >>{printed}; {script}"]
        clock.at(600, stop)
        with suppress(Enough):
            watch_slurmd(
                slurmd, {"node": "n", "job": {"id": "1", "nodes": nodes}, "started_at": BEGAN_AT}
            )
        return printed.read_text().splitlines()

    return watch


def test_the_controller_is_not_asked_without_a_hint(watched):
    assert watched() == []


def test_it_is_asked_once_when_slurmd_has_gone(watched, clock, tmp_path):
    clock.at(100, (tmp_path / "pid").unlink)
    assert watched() == ["asked"]


def test_it_is_not_asked_while_the_job_has_a_step_here(watched, clock, tmp_path):
    (tmp_path / "n_1.batch").touch()
    clock.at(100, (tmp_path / "pid").unlink)
    assert watched() == []


def test_it_is_asked_again_until_it_answers(watched, tmp_path):
    (tmp_path / "pid").unlink()
    assert watched(f"echo asked; [ $(wc -l <{tmp_path}/printed) = 3 ]") == ["asked"] * 3


def test_the_command_that_asks_starts_without_the_drivers_files(watched, tmp_path):
    """The Epilog's kill does not reach it."""
    (tmp_path / "pid").unlink()
    with open(tmp_path / "nvidia0", "w") as device:
        os.set_inheritable(device.fileno(), True)
        open_files = "\n".join(watched("ls -l /proc/$$/fd/"))
    assert "0 -> /dev/null" in open_files
    assert "nvidia0" not in open_files


def test_a_node_of_several_asks_ever_less_often_while_it_has_no_step(watched):
    assert 4 <= len(watched(nodes="m,n")) <= 6


def test_the_nodes_of_a_wide_job_wait_longer_before_they_ask(watched):
    assert watched(nodes="n,m[1-1000]") == []
