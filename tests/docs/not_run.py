"""The commands in the manual's `sh` blocks that cannot run where the rest of their page does."""

import re
from typing import NamedTuple


class NotRun(NamedTuple):
    pattern: str
    reason: str
    # The file that runs it, if there is one.
    run_by: str | None = None


NOT_RUN = (
    NotRun("make test", "It runs these tests."),
    NotRun("make demo", "It makes an environment in the checkout, for `gpu-metrics demo`."),
    NotRun("systemctl ", "The test cluster has no systemd."),
    NotRun(
        "gpu-metrics install ondemand",
        "The test cluster lacks the `web` extra.",
        "tests/packages/test_on_cluster.py",
    ),
    NotRun("touch /var/lib/ondemand-nginx/|/opt/ood/", "There is no Open OnDemand portal."),
    NotRun("reportseff ", "It is not installed in the cluster.", "tests/slurm/test_jobstats.py"),
)


def can_run(command):
    return not any(re.match(entry.pattern, command) for entry in NOT_RUN)
