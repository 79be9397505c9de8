"""base/proc.py, against processes and tables that the test makes."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from gpu_metrics.base import proc


@pytest.fixture
def child(tmp_path):
    """It has begun to run, and waits on its input."""
    program = tmp_path / "a) (b c"
    program.symlink_to(shutil.which("cat"))
    with subprocess.Popen(
        ["cat", "-u", "-"],
        executable=program,
        env={"ONE": "a=b", "EMPTY": ""},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    ) as process:
        process.stdin.write(b".")
        process.stdout.read(1)
        yield process


def test_a_name_may_hold_brackets_and_spaces(child):
    stat = proc.stat_of(child.pid)
    assert stat.name == "a) (b c"
    assert stat.parent_pid == os.getpid()


def test_arguments_and_their_place(child):
    assert proc.arguments_of(child.pid) == ["cat", "-u", "-"]
    assert len(proc.stat_of(child.pid).argument_addresses) == len(b"cat\0-u\0-\0")


def test_the_environment(child):
    assert proc.environ_of(child.pid) == {"ONE": "a=b", "EMPTY": ""}


def test_the_owner(child):
    assert proc.uid_of(child.pid) == os.getuid()
    assert proc.groups_of(child.pid) == os.getgroups()


def test_ancestors_come_nearest_first(child):
    assert list(proc.ancestry_of(child.pid))[:2] == [child.pid, os.getpid()]


def test_a_process_is_a_zombie_and_then_gone(child):
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    assert proc.stat_of(child.pid).is_zombie
    child.wait()
    assert proc.stat_of(child.pid) is None
    with pytest.raises(ProcessLookupError):
        proc.ancestry_of(child.pid)


def test_a_mount_table_has_comments_swap_and_escapes(tmp_path):
    (tmp_path / "fstab").write_text(
        "# old:/x /old nfs\n\nUUID=1 none swap sw\n  host:/x\t/my\\040store\\134 nfs4 rw 0 0\n"
    )
    assert proc.mounts(tmp_path / "fstab") == [(Path("/my store\\"), "nfs4")]
