"""The Lua plugin and the supervisor, under lua5.1, with a script in place of our Python."""

import ast
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from gpu_metrics.admin.install.flux import plan
from gpu_metrics.admin.install.flux.site import FluxSite, own_places

pytestmark = pytest.mark.skipif(not shutil.which("lua5.1"), reason="there is no lua5.1")

# $3 is the module, and $4 the supervisor's folder.
TELLING = """
module=${3##*.}
shift 4
if [ "$module" = launcher ]; then
    printf '%s\\n' "$*" "$XDG_STATE_HOME" "$(cat)" >"$OUT/launcher"
else
    until [ -s "$OUT/launcher" ]; do sleep 0.05; done
    echo "$*" >"$OUT/finisher"
    echo closing line
fi
"""
AWKWARD = "a 'b' \"c\" \\ $(d) é"


@pytest.fixture
def job_shell(tmp_path, monkeypatch):
    python = tmp_path / AWKWARD
    monkeypatch.setattr(plan.sys, "executable", str(python))
    site = FluxSite(Path("/nowhere/bin/flux"), (0, 88), tmp_path, own_places())
    shell_plugin, cli_plugin = plan.plugin_files(site, site.places, Path("/"))
    (tmp_path / "plugin.lua").write_bytes(shell_plugin.content)
    assert repr(str(python)) in ast.dump(ast.parse(cli_plugin.content, feature_version=(3, 7)))
    (tmp_path / "tmp").mkdir()

    def run(script, *arguments):
        if script:
            python.write_text(f"#!/bin/sh\n{script}")
            python.chmod(0o755)
        driver = Path(__file__).with_name("job_shell.lua")
        return subprocess.run(
            ["lua5.1", driver, tmp_path / "plugin.lua", *arguments],
            env={"PATH": os.environ["PATH"], "OUT": tmp_path, "TMPDIR": tmp_path / "tmp"}
            | {"JOB_XDG_STATE_HOME": AWKWARD},
            capture_output=True,
            text=True,
            timeout=30,
        )

    return run


def test_the_leader_passes_on_how_the_job_ended_and_logs_the_closing_lines(job_shell, tmp_path):
    done = job_shell(TELLING, "0", "2-3")
    assert (done.returncode, done.stdout, done.stderr) == (0, "log: closing line\n", "")
    assert (tmp_path / "launcher").read_text() == f"ƒ3UDhcy5 0 other\n{AWKWARD}\nstop\n"
    assert (tmp_path / "finisher").read_text() == "ƒ3UDhcy5 0 768 0\n"
    assert not os.listdir(tmp_path / "tmp")


def test_no_other_shell_logs_once_the_tasks_have_ended(job_shell):
    done = job_shell(TELLING, "1", "0")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "closing line\n")


def test_a_killed_shell_still_has_its_sampler_stopped_and_finished(job_shell, tmp_path):
    assert job_shell(TELLING, "1", "0", "killed").returncode == -9
    assert (tmp_path / "finisher").read_text().split() == ["ƒ3UDhcy5", "1", "lost"]


@pytest.mark.parametrize("arguments", [("0", ""), ("0", "0", "other-api")])
def test_without_gpus_or_under_another_api_nothing_starts(job_shell, tmp_path, arguments):
    done = job_shell(TELLING, *arguments)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not (tmp_path / "launcher").exists()


def test_a_removed_package_is_one_line(job_shell):
    done = job_shell(None, "0", "0")
    assert (done.returncode, done.stdout.count("\n")) == (0, 1)
    assert "the package is gone" in done.stdout


@pytest.mark.parametrize("script", ["echo fault >&2; exit 1", "trap '' TERM; exec sleep 12"])
def test_a_failing_or_hung_python_is_neither_heard_nor_long_waited_for(job_shell, script):
    started_s = time.monotonic()
    done = job_shell(script, "0", "0")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert time.monotonic() - started_s < 8.5
