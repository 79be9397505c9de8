import json
import subprocess

import pytest

from tests.conftest import GPU_METRICS
from tests.standin.replay import build_replayer, replaying


@pytest.fixture(scope="session")
def replayer_folder(compiler, tmp_path_factory):
    return build_replayer(tmp_path_factory.mktemp("replayer"))


@pytest.fixture(scope="session")
def start_replay(replayer_folder, tmp_path_factory):
    """Starts `gpu-metrics run` on a recording. What it returns waits for the summary."""

    def start(recording, length_s):
        home = tmp_path_factory.mktemp("replay")
        (home / "config.yaml").write_text("advice_after: 0\n")
        environ = {"HOME": str(home), "GPU_METRICS_CONFIG": str(home / "config.yaml")}
        environ |= replaying(recording, home / "table", replayer_folder)
        command = [GPU_METRICS, "run", "--output", home, "/bin/sleep", str(length_s)]
        process = subprocess.Popen(command, env=environ, stderr=subprocess.PIPE, text=True)

        def summary():
            _, report = process.communicate(timeout=120)
            assert (home / "summary.json").exists(), report
            return json.loads((home / "summary.json").read_text())

        return summary

    return start
