"""A pytest plugin. With --forbid-skips a skip is a failure, unless this file allows it."""

import pytest

# The start of a test's id, and its reason to skip. Above each is why CI cannot run it.
ALLOWED = (
    # Debian has no package of Flux.
    ("tests/flux/", "there is no `flux` on PATH"),
    # CI has no GPU.
    ("tests/hardware/", "there is no whole NVIDIA GPU here"),
    # It must be compiled for the Slurm in use.
    ("tests/slurm/test_record.py", "pyslurm is not installed"),
    # Debian 12 has Slurm 22.05. `make test-slurm-releases` runs these.
    ("tests/slurm/test_binding.py", "this release of Slurm has no RunInJob"),
    ("tests/slurm/test_jobstats.py", "this release of sacctmgr cannot write capitals"),
    # They take minutes. `make test-cluster` runs them.
    ("tests/slurm/", "it runs with --thorough"),
    # The data is not in this repository.
    ("tests/slurm/test_plain_site.py", "there are no recordings of real GPUs"),
    ("tests/replay/", "there are no recordings of real GPUs"),
)


def pytest_addoption(parser):
    parser.addoption(
        "--forbid-skips", action="store_true", help="fail on a skip that tests/skips.py lacks"
    )


# Each report is changed where it is made, which under xdist is in a worker.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _judged((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _judged((yield), collector.config)


def _judged(report, config):
    if not report.skipped or hasattr(report, "wasxfail") or not config.getoption("--forbid-skips"):
        return report
    reason = report.longrepr[2].removeprefix("Skipped: ")
    if not any(report.nodeid.startswith(at) and reason.startswith(why) for at, why in ALLOWED):
        report.outcome = "failed"
        report.longrepr = f"It was skipped, which tests/skips.py does not allow: {reason}"
    return report
