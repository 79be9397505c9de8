"""The line by which a site's own Prolog script runs ours, in real shells."""

import subprocess

import pytest

from gpu_metrics.admin.install.slurm.edits import PROLOG_LINE, is_call_unreached
from gpu_metrics.schedulers.slurm.paths import PROLOG

OUR_TRAP = f"trap '{PROLOG} || true' EXIT"


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash -eu"])
@pytest.mark.parametrize(
    ("body", "printed", "status"),
    [
        ("trap 'echo site' EXIT", "site ours", 0),
        ("echo site; exit 0; echo never", "site ours", 0),
        ("exec echo site", "site ours", 0),
        ("trap 'echo site' EXIT; exit 3", "site", 3),
    ],
)
def test_ours_runs_last_and_the_status_is_the_sites(tmp_path, shell, body, printed, status):
    script = tmp_path / "site prolog"
    line = PROLOG_LINE.replace(str(PROLOG), "sh -c 'echo ours; exit 9'")
    script.write_text(f"#!{shell}\n{line}\n{body}\n")
    script.chmod(0o755)
    done = subprocess.run([script], env={"PATH": "/usr/bin:/bin"}, capture_output=True, text=True)
    assert (done.stdout.split(), done.returncode) == (printed.split(), status)


@pytest.mark.parametrize(
    ("body", "is_unreached"),
    [
        (f"{OUR_TRAP}\ntrap cleanup INT EXIT", True),
        (f"{OUR_TRAP}\nexec /opt/check", True),
        (f"exit 0\n{PROLOG}", True),
        (f"{OUR_TRAP}\ntrap cleanup INT\nexec >>/var/log/prolog\nexit 0", False),
        (f"if bad; then\n  exit 1\nfi\n{PROLOG}", False),
        (f"{PROLOG_LINE}\ntrap cleanup EXIT\nexit 0", False),
    ],
)
def test_a_call_that_the_script_passes_over_is_noticed(tmp_path, body, is_unreached):
    (tmp_path / "prolog").write_text(f"#!/bin/sh\n{body}\n")
    assert is_call_unreached(tmp_path / "prolog", PROLOG) == is_unreached
