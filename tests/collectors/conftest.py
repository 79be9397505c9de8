import json

import pytest

from tests.amd.conftest import mount_namespace, mountable  # noqa: F401
from tests.live.conftest import amd, busy, start  # noqa: F401


@pytest.fixture
def publish(gpu_metrics, tmp_path):
    """Runs sacct_publish on some text. The result also has its `records` and their `rows`."""

    def run(text, *words, **variables):
        (tmp_path / "in.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        options = ("--cluster=c", "--log-level=warning", "--retry-wait=0.05", *words)
        done = gpu_metrics("collect", "sacct_publish", "in.txt", *options, **variables)
        done.records = [json.loads(line) for line in done.stdout.splitlines()]
        done.rows = [list(record["sacct"].values()) for record in done.records]
        return done

    return run
