"""Root reads another user's checkpoints with her rights alone. It needs no Flux."""

import os
import pwd
import shutil
import tempfile
from pathlib import Path

import pytest

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import to_json
from gpu_metrics.schedulers.control import RunningJob
from gpu_metrics.schedulers.flux.owners_figures import OwnersFigures
from tests.parts import part_of, totals_of

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")
UID = pwd.getpwnam("nobody").pw_uid
JOB = RunningJob("flux", "flux-a-0", "7", "f8", UID, "nobody", 0, ["node1", "node2"], 2)
PART = to_json(part_of("node1", [totals_of([(60, 40)])], 60))


@pytest.fixture
def store():
    # pytest's own folders are closed to other users.
    root = Path(tempfile.mkdtemp())
    (root / f"flux-a-0/{UID}/open/7.0").mkdir(parents=True)
    for folder in (root, *root.rglob("*")):
        shutil.chown(folder, UID)
    yield root
    shutil.rmtree(root)


def checkpoint_in(store):
    return store / f"flux-a-0/{UID}/open/7.0/node1.checkpoint"


def test_her_own_private_file_is_read(store):
    file = checkpoint_in(store)
    file.touch(0o600)
    file.write_bytes(PART)
    shutil.chown(file, UID)
    (part,) = OwnersFigures().read(JOB, str(store))
    assert part["gpus"][0]["figures"]["util_mean_pct"] == 40


def test_a_link_to_a_file_of_roots_is_not(store):
    (store / "roots").touch(0o640)
    (store / "roots").write_bytes(PART)
    checkpoint_in(store).symlink_to(store / "roots")
    with pytest.raises(Failure, match="Permission denied"):
        OwnersFigures().read(JOB, str(store))


@pytest.mark.parametrize(
    ("make", "fault"),
    [(os.mkfifo, "damaged"), (lambda file: file.symlink_to("/dev/zero"), "large")],
)
def test_a_file_without_an_end_is_refused(store, make, fault):
    make(checkpoint_in(store))
    with pytest.raises(Failure, match=fault):
        OwnersFigures().read(JOB, str(store))
