"""Every name that an installation shows to users' programs, found by running it.

`python -m tests.promises.surface` runs the last release, and writes its names in names.json.
"""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.cluster import REPOSITORY
from tests.live.tools import fetch, free_port
from tests.promises.installation import Host, Installation
from tests.release import Release
from tests.standin import build_library

RELEASED_NAMES = Path(__file__).with_name("names.json")
# The keys of these objects depend on what could be read.
_REMARKS = ("unavailable", "estimated")


def names_shown_by(installation, checkout):
    host = installation.host
    shutil.copytree(REPOSITORY / "tests/data/format-1/user", host.users_folder(), symlinks=True)
    host.configure(co2_g_per_kwh=400, price_per_kwh=0.2, price_per_gpu_hour=2, currency="EUR")
    names = json.loads(installation.run_python(Path(__file__).with_name("declared.py")))
    names |= _in_files(checkout) | _in_reports(installation) | _in_live_views(installation)
    return {kind: sorted(set(found)) for kind, found in names.items()}


def _in_files(checkout):
    config = (checkout / "etc/config.yaml").read_text()
    hooks = "".join(file.read_text() for file in (checkout / "hooks").iterdir())
    return {
        "config keys": [*yaml.safe_load(config), *re.findall(r"(?m)^# (\w+): none$", config)],
        "rules": yaml.safe_load((checkout / "etc/advice.yaml").read_text())["rules"],
        "templates": [file.name for file in (checkout / "templates").iterdir()],
        "the hooks' files in /run": re.findall(
            r"/run/gpu-metrics/(?:node/\w+|\$SLURM_JOB_ID\.\$SLURMD_NODENAME)|\$folder/[\w/]+",
            hooks,
        ),
    }


def _in_reports(installation):
    installation.run("run", "--output", "measured", "/bin/true")
    summary = json.loads((installation.host.home / "measured/summary.json").read_text())
    jobs = ("jobs", "--since", "2020-01-01")
    return {
        "run's files": [file.name for file in (installation.host.home / "measured").iterdir()],
        "summary's fields": _paths(summary),
        "array's fields": _paths(installation.json("show", "1", "--array")),
        "jobs' fields": _paths(installation.json(*jobs)),
        "roll-up's fields": _paths(installation.json(*jobs, "--by", "user")),
        "doctor's fields": _paths(
            json.loads(installation.attempt("doctor", "--node", "--format", "json").stdout)
        ),
        "show's columns": _columns(installation.run("show", "1_3", "--format", "csv")),
        "jobs' columns": _columns(installation.run(*jobs, "--format", "csv")),
    }


def _in_live_views(installation):
    return {
        "snapshot's fields": _paths(installation.json()),
        "snapshot's columns": _columns(installation.run("--format", "csv")),
        "top's fields": _paths(json.loads(installation.run("top", "--once", "-o", "json"))),
        "exporter's AMD names": _series(installation, "amd"),
        "exporter's DCGM names": _series(installation, "dcgm"),
    }


def _series(installation, style):
    port = free_port()
    words = ("exporter", "--names", style, "--port", port, "--kubelet-socket", "no-kubelet")
    with installation.start("-m", "gpu_metrics", *words, stderr=subprocess.PIPE) as server:
        try:
            assert any("serving" in line for line in server.stderr)
            families = list(text_string_to_metric_families(fetch(port, "/metrics")))
        finally:
            server.kill()
    samples = [sample for family in families for sample in family.samples]
    return [s.name for s in samples] + [f"label {name}" for s in samples for name in s.labels]


def _paths(value, prefix=""):
    if isinstance(value, list):
        return [path for item in value for path in _paths(item, prefix)]
    if not isinstance(value, dict):
        return []
    paths = [f"{prefix}{key}" for key in value]
    for key in value.keys() - _REMARKS:
        paths += _paths(value[key], f"{prefix}{key}.")
    return paths


def _columns(csv_text):
    return csv_text.splitlines()[0].split(",")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        release, host = Release(folder), Host(folder, build_library(folder).parent)
        names = names_shown_by(Installation(release.python, host), release.checkout)
    RELEASED_NAMES.write_text(json.dumps(names, indent=1) + "\n")


if __name__ == "__main__":
    main()
