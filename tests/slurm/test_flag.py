"""--gpu-metrics, and the settings that decide what a job gets."""

import json
import shlex

import pytest

from tests.cluster import CONFIG, wait_until
from tests.slurm.by_hand import part_after_prolog
from tests.slurm.site import BRIEF, Site


def has_files(cluster, job):
    return cluster.attempt(f"test -O gpu-metrics-{job}.txt", "alice").returncode == 0


def is_measured(cluster, job):
    has_report = cluster.attempt(f"gpu-metrics show {job}", "alice").returncode == 0
    assert has_report == ("gm1:" in cluster.sacct(job, "AdminComment")[0])
    return has_report


@pytest.mark.parametrize("command", ["sbatch --wrap true", "srun", "salloc"])
def test_a_bad_spec_is_refused_at_submission_with_the_valid_forms(cluster, command):
    program = "" if "wrap" in command else "true"
    refused = cluster.attempt(
        f"{command} --gres=gpu:1 --gpu-metrics=interval=1h {program}", "alice"
    )
    assert refused.returncode != 0
    assert "off, interval=DURATION (1s to 10s) and, last, report=DIR" in refused.stderr
    assert cluster.run("squeue -h") == ""


def test_a_bad_spec_that_goes_round_the_plugin_is_caught_on_the_node(cluster):
    part = part_after_prolog(cluster, "SLURM_JOB_GPUS=0 SPANK_GPU_METRICS=interval=0")
    assert "not valid" in part["notes"][0]
    assert part["gpus"][0]["figures"]["uuid"] == cluster.gpus["node1"].uuid(0)
    (line,) = cluster.syslog()
    assert "flag ignored: bad --gpu-metrics value 'interval=0'" in line


def test_a_directive_sets_the_interval_and_nested_jobs_inherit_the_flag(cluster):
    nested = f"sbatch --parsable --gres=gpu:1 --wrap {BRIEF}"
    script = f"#SBATCH --gpu-metrics=interval=1500ms\\n{nested}\\nuntil-told"
    cluster.run(f"printf '#!/bin/sh\\n{script}\\n' >outer.sh", "alice")
    outer = cluster.run("sbatch --parsable -w node1 --gres=gpu:1 outer.sh", "alice").strip()
    read = f"cat /run/gpu-metrics/{outer}.node1/state/allocation.json"
    allocation = wait_until(lambda: cluster.attempt(read, host="node1").stdout, "the launcher")
    assert json.loads(allocation)["interval_s"] == 1.5
    Site(cluster).wait_until_measured(outer)
    cluster.run(f"touch end.{outer}", "alice")
    cluster.wait_ended(outer)
    inner, _, *closing = cluster.run(f"cat slurm-{outer}.out", "alice").splitlines()
    cluster.settle(f"{outer},{inner}")
    assert len(closing) == 3
    assert has_files(cluster, outer)
    assert has_files(cluster, inner)


@pytest.mark.parametrize(
    ("settings", "outcomes"),
    [
        ({}, "measured reported nothing"),
        ({"mode": "always", "report": "always"}, "reported reported measured"),
        ({"mode": "opt-in"}, "nothing reported nothing"),
        ({"mode": "off"}, "nothing nothing nothing"),
        ({"partitions": "[mixed, other]"}, "nothing nothing nothing"),
    ],
)
def test_what_a_job_gets_without_the_flag_with_it_and_with_off(cluster, settings, outcomes):
    cluster.configure(**settings)
    flags = ("", "--gpu-metrics", "--gpu-metrics=off")
    jobs = [cluster.submit(f"--gres=gpu:1 {flag}", BRIEF) for flag in flags]
    cluster.settle(",".join(jobs))
    names = {(False, False): "nothing", (True, False): "measured", (True, True): "reported"}
    got = [names[is_measured(cluster, job), has_files(cluster, job)] for job in jobs]
    assert got == outcomes.split()
    plain, flagged, off = (cluster.run(f"cat slurm-{job}.out", "alice") for job in jobs)
    assert plain == off == ""
    assert ("was not measured: this site" in flagged) == (got[1] == "nothing")
    assert cluster.run("find /run/gpu-metrics -name '[0-9]*'", host="node1") == ""


def test_a_broken_config_is_one_line_in_the_log_and_the_job_runs_on(cluster):
    cluster.configure(mode="fast")
    job = cluster.finish("--gres=gpu:1", BRIEF)
    assert cluster.sacct(job, "State,AdminComment") == ["COMPLETED|"]
    (line,) = cluster.syslog()
    assert f"{CONFIG}, line 2: mode must be" in line


def test_a_typo_in_a_price_costs_a_line_and_a_failing_doctor_but_no_measurement(cluster):
    cluster.configure(price_per_kwh="cheap")
    job = cluster.finish("-w node1 --gres=gpu:1", BRIEF)
    assert cluster.token(job)["gpus"] == "1"
    assert "price_per_kwh must be" in cluster.syslog()[0]
    assert "fail  config" in cluster.attempt("gpu-metrics doctor", host="node1").stdout


def test_any_bytes_in_a_name_a_folder_and_a_flag_stay_text(cluster):
    text = "$(touch pwned) `id` '\"%s{{7*7}}<script>|,\x1b[31m\n\udcff é"
    forged = "\n   JOB_GRES=gpu:4\n     Nodes=node2 CPU_IDs=0 Mem=0 GRES=gpu:4(IDX:0-3)\n"
    quoted, name = shlex.quote(text), shlex.quote(text + forged)
    submit = f"sbatch --parsable -w node1 --gres=gpu:1 -o /dev/null -J {name} --wrap {BRIEF}"
    job = cluster.run(
        f"mkdir {quoted}; cd {quoted}; {submit} --gpu-metrics=report={quoted}", "alice"
    )
    job = job.strip()
    cluster.settle(job)

    assert cluster.token(job)["gpus"] == "1"
    assert cluster.summary(job)["job"]["name"] == text.replace("\udcff", "\\xff") + forged
    shown = cluster.run(f"gpu-metrics show {job}", "alice")
    assert "{{7*7}}<script>|,\\x1b[31m\\n\\xff" in shown
    assert "\x1b" not in shown
    page = cluster.run(f"cat {quoted}/{quoted}/gpu-metrics-{job}.html", "alice")
    assert "{{7*7}}&lt;script&gt;" in page
    assert "}}<script>" not in page
    assert cluster.run("find /home /run /tmp /srv -name pwned; ls /pwned; true", host="node1") == ""


def test_report_files_are_written_with_the_users_rights_only(cluster):
    cluster.run("mkdir -p /srv/rootonly; echo precious >/srv/rootonly/file")
    denied = cluster.submit("--gres=gpu:1 --gpu-metrics=report=/srv/rootonly", BRIEF)
    stem = "gpu-metrics-$SLURM_JOB_ID"
    traps = f"ln -s /srv/rootonly/file {stem}.txt; mkfifo {stem}.json; {BRIEF}"
    trapped = cluster.submit("--gres=gpu:1 --gpu-metrics", traps)
    at_home = cluster.submit(
        "-D /tmp -o /dev/null --gres=gpu:1 --gpu-metrics=report=~/new/dir", BRIEF
    )
    cluster.settle(f"{denied},{trapped},{at_home}")

    assert cluster.run("cat /srv/rootonly/*") == "precious\n"
    assert "Permission denied" in cluster.summary(denied)["notes"][0]
    assert cluster.token(denied)["gpus"] == "1"
    kinds = cluster.run(f"stat -c '%F %U' gpu-metrics-{trapped}.* new/dir/*-{at_home}.*", "alice")
    assert kinds.splitlines() == ["regular file alice"] * 6
