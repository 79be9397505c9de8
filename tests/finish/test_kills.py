"""A finisher is killed, with SIGKILL, just before each act of its that others can see."""

import itertools
import os
import shutil
import signal
import sys

import pytest

from tests.finish.fake_slurm import CALL_EVENT
from tests.finish.nodes import CLUSTER

ACTS = ("os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.symlink", "os.fork", "os.utime")
ACTS += ("subprocess.Popen", CALL_EVENT)


def die_at(moment, work, note_file):
    """The act that it died before, or None if it had fewer."""
    child = os.fork()
    if child == 0:
        acts_left, own_pid = itertools.count(moment, -1), os.getpid()

        def count(event, arguments):
            if event in ACTS and os.getpid() == own_pid and next(acts_left) == 0:
                note_file.write_text(f"{event} {arguments[:2]}")
                os.kill(own_pid, signal.SIGKILL)

        status = 1
        try:
            os.setsid()
            sys.addaudithook(count)
            work()
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return note_file.read_text() if status else None


def plain_run(site):
    job = site.end_job(util_pct=40)
    return job, lambda: site.run_finisher(job)


def correction_after_an_outage(site):
    site.slurm.accounting = "down"
    job = site.finish_job(util_pct=40)
    site.slurm.accounting = "up"
    return job, lambda: site.run_finisher(job)


@pytest.mark.parametrize(("scene", "revisions"), [(plain_run, 1), (correction_after_an_outage, 2)])
def test_whenever_it_is_killed_sweep_completes_the_run(site, clock, scene, revisions):
    # So that no child has to compile the templates.
    site.finish_job()
    repeats = []
    for moment in itertools.count():
        # A seat that the last victim left would add acts, and so shift the moments.
        shutil.rmtree(site.store / CLUSTER / ".turns")
        job, work = scene(site)
        act = die_at(moment, work, site.folder / "act")
        if not site.sweep().is_done or site.unfinished_in_store():
            # A claim that it had no time to sign counts as dead only by its age.
            assert "/holder" in act or "claim-" in act, act
            clock.sleep(16 * 60)
            assert site.sweep().is_done, act

        summary = site.summary(job)
        assert [step["name"] for step in summary["steps"]] == ["load", "train"], act
        assert site.handed(job)[-1] == site.report(job) == summary, act
        assert site.token(job)["util"] == 40, act
        assert sum(f"jobid={job.id} " in call for call in site.slurm.calls("sacctmgr")) == 1, act
        assert (site.queued(), site.unfinished_in_store()) == ([], []), act
        if len(site.handed(job)) != revisions:
            repeats.append(act)
        if act is None:
            break
    assert moment > 40
    # Only a kill between the site's command and the note of its success repeats it.
    assert ["/owed/" in act for act in repeats] == [True], repeats
