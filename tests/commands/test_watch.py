"""`show --watch` in real tmux, and in a pipe, on a run of `gpu-metrics run`."""

import json
import signal
import subprocess

import pytest

from tests.cluster import wait_until
from tests.conftest import GPU_METRICS
from tests.live.tools import PATIENCE_S, program


@pytest.fixture
def running(gpus, environ, tmp_path):
    """It runs until its input is closed."""
    gpus.set_load(0, 100)
    command = [GPU_METRICS, "run", "cat"]
    streams = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environ | {"CUDA_VISIBLE_DEVICES": "0"}, **streams) as run:
        store = tmp_path / ".local/state/gpu-metrics"
        wait_until(lambda: list(store.glob("*/*/open/*/*.checkpoint")), "a checkpoint", PATIENCE_S)
        yield run


@pytest.fixture
def tmux(environ, tmp_path):
    def type_command(*words):
        command = [program("tmux"), "-f/dev/null", "-S", tmp_path / "tmux", *map(str, words)]
        return subprocess.check_output(command, env=environ, text=True)

    yield type_command
    type_command("kill-server")


def test_it_fits_the_window_and_leaves_the_report_on_a_clean_terminal(
    running, tmux, environ, gpu_metrics
):
    def showing(text):
        def lines():
            return tmux("capture-pane", "-p", "-S", -200).splitlines()

        return wait_until(lambda: text in "\n".join(seen := lines()) and seen, text, PATIENCE_S)

    # With no scheduler on its PATH.
    watch = f"env PATH= {GPU_METRICS} show last --watch"
    script = f"trap : INT; echo before; {watch}; echo first $?; read x; {watch}; echo second $?"
    tmux("new-session", "-d", "-x", 120, "-y", 50, "sh", "-c", f"{script}; sleep 600")
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*watch.split(), "--format", "json"], env=environ, **streams) as piped:
        try:
            assert showing("GPU report for")[0].startswith("Watching job run-")
            tmux("resize-window", "-x", 40, "-y", 10)
            small = showing("No room for")[-10:]
            assert (small[0][:12], small[-1][:11]) == ("Watching job", "No room for")
            tmux("resize-window", "-x", 120, "-y", 50)
            tmux("send-keys", "C-c")
            assert "Watching" not in "".join(showing("first 0"))
            assert tmux("display", "-p", "#{cursor_flag} #{alternate_on}") == "1 0\n"

            tmux("send-keys", "Enter")
            showing("Watching job")
            assert piped.stderr.readline().startswith("gpu-metrics: job run-")
            running.stdin.close()
            left = "\n".join(showing("second 0"))
            assert f"{gpu_metrics('show', 'last', PATH='').stdout}second 0" in left
            assert json.loads(piped.communicate(timeout=PATIENCE_S)[0])["final"]
        finally:
            piped.send_signal(signal.SIGTERM)
