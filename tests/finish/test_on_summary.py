"""The site's own command."""

import os

import pytest

from gpu_metrics.finish import on_summary


@pytest.fixture
def refusal(site):
    """While this file is there, the command fails."""
    file = site.folder / "refuse"
    file.touch()
    keeping = site.keys["on_summary"][-1]
    script = f"if [ -e {file} ]; then echo 'it is full' >&2; exit 3; fi; {keeping}"
    site.configure(on_summary=["/bin/sh", "-c", script])
    return file


def test_its_failure_holds_up_no_other_duty_and_not_the_node(site, refusal):
    job = site.finish_job()
    assert (site.token(job)["gpus"], site.report(job)["final"], site.queued()) == (1, True, [])
    assert ["exited with 3: it is full" in line for line in site.logged] == [True]


def test_any_host_tries_it_again_until_it_succeeds_and_asks_slurm_nothing(site, refusal):
    job = site.finish_job()
    asked = site.slurm.calls("sacct")
    assert not site.sweep("login").is_done
    refusal.unlink()
    assert [site.sweep("login").is_done for _ in range(2)] == [True, True]
    assert (site.handed(job), site.slurm.calls("sacct")) == ([site.summary(job)], asked)


def test_it_is_given_up_after_thirty_days(site, refusal, clock):
    site.finish_job()
    clock.sleep(30 * 86400)
    assert (site.sweep().is_done, site.unfinished_in_store()) == (True, [])
    assert "not passed to on_summary, given up after 30 d" in site.logged[-1]


def test_it_is_told_which_revision_a_corrected_one_replaces(site):
    told = site.folder / "told"
    site.configure(on_summary=["/bin/sh", "-c", f'echo "[$GPU_METRICS_REPLACES]" >>{told}'])
    site.slurm.accounting = "down"
    first = site.summary(site.finish_job())["revision"]
    site.slurm.accounting = "up"
    site.sweep()
    assert told.read_text().split() == ["[]", f"[{first}]"]


def test_what_an_earlier_release_left_owed_is_sent(site):
    job = site.finish_job()
    mark = site.user_folder(job) / f"open/{job.id}.0/unsent"
    mark.parent.mkdir()
    mark.write_text('{"schema":1}')
    site.sweep("login")
    assert (len(site.handed(job)), site.unfinished_in_store()) == (2, [])


def test_one_that_never_ends_is_killed_with_its_children(site, monkeypatch):
    monkeypatch.setattr(on_summary, "TIMEOUT_S", 0.3)
    pipe = site.folder / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as held_by_child:
        site.configure(on_summary=["/bin/sh", "-c", f"sleep 999 >{pipe} & wait"])
        site.finish_job()
        os.set_blocking(held_by_child.fileno(), True)
        assert held_by_child.read() == ""
    assert "was killed after 0.3 s" in site.logged[0]
