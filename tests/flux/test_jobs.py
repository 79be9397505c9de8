"""Each way in which a job starts and ends, on real Flux."""

import json
import re
import time

import pytest

from gpu_metrics.model.summary import to_rfc3339
from tests.cluster import REPOSITORY, wait_until
from tests.flux.instance import MINOR_AT_POSITION, UNTIL_GO
from tests.truth import assert_exact, assert_load, assert_loads, epoch, true_mean_pct

TWO_NODES = "-N2 -n2 -g1"


def test_a_two_node_job_is_accounted_for_exactly_beside_another(flux):
    neighbour = flux.submit(TWO_NODES, "gpu-load go 100 1 80000")
    flux.wait_measuring(neighbour)
    done = flux.attempt("flux run -N2 -n2 -g2 --gpu-metrics gpu-load 16 71,30 0.37 40960")
    assert (done.returncode, done.stdout) == (0, "")
    job = flux.last()
    flux.go()
    flux.wait_ended(neighbour)

    summary = flux.summary(job)
    # Its GPUs are the ones on which its program ran.
    assert {(gpu["node"], gpu["uuid"]) for gpu in summary["gpus"]} == {
        (node, card.uuid)
        for node, gpus in flux.user.gpus.items()
        for card in gpus.cards.values()
        if " 40960\n" in (gpus.folder / f"load.{card.minor}").read_text()
    }
    for gpu in summary["gpus"]:
        assert_exact(gpu, flux.user.gpus[gpu["node"]])
    listed = flux.listed(job)
    assert summary["nodes"] == {
        "expected": 2,
        "reported": 2,
        "missing": [],
        "partial": [],
        "left": [],
    }
    assert [summary["job"][key] for key in ("scheduler", "id", "name", "state", "exit_code")] == [
        *("flux", str(listed["id"]), listed["name"], listed["result"], "0:0")
    ]
    assert summary["user_supplied"] is True

    memo = flux.memo(job)
    assert (memo["status"], memo["gpus"], memo["nodes_seen"], memo["mem_peak"]) == (
        *("complete", 4, 2, 50),
    )
    assert 16 <= memo["gpu_h"] * 3600 / 4 <= listed["runtime"] + 0.1
    util = flux.run(f"flux jobs -n -o '{{user.gpu_metrics.util}}' {job}")
    assert int(util) == pytest.approx(true_mean_pct(summary["gpus"], flux.user.gpus), abs=1)
    his_pct = true_mean_pct(flux.summary(neighbour)["gpus"], flux.user.gpus)
    assert flux.memo(neighbour)["util"] == pytest.approx(his_pct, abs=1)

    assert json.loads((flux.user.home / f"gpu-metrics-{job}.json").read_text()) == summary
    assert flux.run(f"gpu-metrics show {job}") == flux.run(f"cat gpu-metrics-{job}.txt")
    assert not list(flux.user.home.glob(f"*{neighbour}*"))
    assert "(2 of 2 nodes): 4 GPUs" in done.stderr.splitlines()[-3]
    assert not list(flux.user.home.glob(".local/state/gpu-metrics/*/*/open/*"))


def test_the_advice_is_a_line_that_flux_takes_and_that_frees_the_gpus(flux):
    flux.user.configure(advice_after=0)
    (flux.user.home / "advice.yaml").write_text("min_coverage_pct: 10\n")
    job = flux.finish("-N2 -g2", "gpu-load 3 90,90,0")
    (flux.user.home / "advice.yaml").unlink()
    (advice,) = flux.summary(job)["advice"]
    assert advice["headline"] == "4 of 8 GPUs did no work"
    assert flux.memo(flux.finish(f"-N2 -g2 {advice['change']}", "true"))["gpus"] == 4


def test_the_jobs_own_processes_are_listed(flux):
    program = REPOSITORY / "tests/cluster/gpu-process"
    job = flux.finish("-n1 -g1", f"gpu-load 0 0; GPU=0 this-node {program} 3 50 2000")
    (process,) = flux.summary(job)["processes"]
    assert (process["name"], process["mem_peak_mib"]) == ("gpu-process", 2000)


def test_cpu_time_is_that_of_the_tasks(flux):
    burn = "python -c 'import time\nwhile time.process_time() < 1.5: pass'"
    host = flux.summary(flux.finish(TWO_NODES, burn))["host"]
    assert (host["cpus"], host["cpu_used_s"]) == (2, pytest.approx(3, abs=0.3))


@pytest.mark.parametrize(
    ("command", "status", "state", "exit_code"),
    [
        ("true", 0, "COMPLETED", "0:0"),
        ("sh -c 'exit $((FLUX_TASK_RANK * 3))'", 3, "FAILED", "3:0"),
        ("no-such-program", 127, "FAILED", "127:0"),
        ("-t 2s gpu-load 999 80", 142, "TIMEOUT", "142:0"),
    ],
)
def test_a_job_keeps_its_exit_status_and_gets_its_memo(flux, command, status, state, exit_code):
    assert flux.attempt(f"flux run {TWO_NODES} --gpu-metrics {command}").returncode == status
    job = flux.last()
    facts = flux.summary(job)["job"]
    assert (facts["state"], facts["exit_code"]) == (state, exit_code)
    assert (flux.memo(job)["status"], flux.memo(job)["gpus"]) == ("complete", 2)


def test_a_running_job_shows_its_figures_so_far_and_keeps_them_when_cancelled(flux):
    job = flux.submit(f"{TWO_NODES} --job-name=live", "gpu-load 999 0")
    flux.wait_measuring(job)
    assert flux.memo(job)["status"] == "measuring"
    wait_until(lambda: flux.run("gpu-metrics jobs --idle 3s --format json") != "[]\n", "idleness")
    summary = flux.summary(job)
    assert (summary["final"], summary["job"]["state"], summary["job"]["name"]) == (
        *(False, "RUNNING", "live"),
    )
    flux.run(f"flux cancel {job}")
    flux.wait_ended(job)
    assert (flux.summary(job)["job"]["state"], flux.memo(job)["status"]) == (
        "CANCELLED",
        "complete",
    )
    rows = json.loads(flux.run("gpu-metrics jobs --state canceled --format json"))
    assert [row["id"] for row in rows] == [job]


@pytest.mark.parametrize("rank", [0, 1])
def test_a_killed_shell_still_hands_in_its_figures(flux, rank):
    kill = f"[ $FLUX_TASK_RANK = {rank} ] && kill -KILL $PPID"
    job = flux.finish(TWO_NODES, f"gpu-load 3 80; {kill}; sleep 1")
    assert (flux.memo(job)["status"], flux.memo(job)["nodes_seen"]) == ("complete", 2)
    summary = flux.summary(job)
    assert summary["job"]["state"] == flux.listed(job)["result"] == "FAILED"
    assert_loads(summary, flux.user.gpus, 80, 80)


def test_output_in_a_file_ends_with_the_closing_lines(flux):
    flux.user.script("batch.sh", f"#flux: {TWO_NODES} --gpu-metrics --output=out.txt\necho begin")
    batch = flux.run("flux batch batch.sh").strip().replace("ƒ", "f")
    plain = flux.submit(f"{TWO_NODES} --gpu-metrics --output=plain.txt", "echo begin")
    for job, file in ((batch, "out.txt"), (plain, "plain.txt")):
        flux.run(f"flux job status {job}")
        lines = (flux.user.home / file).read_text().splitlines()
        assert lines[0] == "begin"
        assert lines[-1].endswith(f"gpu-metrics show {job}")
        assert flux.memo(job)["status"] == "complete"
    assert flux.summary(batch)["job"]["name"] == "batch.sh"


def test_the_leader_measures_until_the_jobs_last_task(flux):
    job = flux.finish(TWO_NODES, "gpu-load $((1 + FLUX_TASK_RANK * 7)) 0")
    assert flux.memo(job)["status"] == "complete"
    assert min(gpu["measured_s"] for gpu in flux.summary(job)["gpus"]) > 5


@pytest.mark.parametrize(
    ("keys", "option", "is_measured", "has_files"),
    [
        ({}, "", True, False),
        ({}, "-o gpu-metrics=off", False, False),
        ({"mode": "always"}, "-o gpu-metrics=false", True, False),
        ({"mode": "opt-in"}, "", False, False),
        ({"mode": "opt-in"}, "-o gpu-metrics.interval=2", True, True),
        ({"report": "always"}, "", True, True),
        ({"mode": "off"}, "--gpu-metrics", False, False),
        ({"partitions": "[other]"}, "--gpu-metrics", False, False),
        ({"mode": "sometimes"}, "--gpu-metrics", False, False),
    ],
)
def test_the_sites_settings_give_the_default(flux, keys, option, is_measured, has_files):
    flux.user.configure(**keys)
    done = flux.attempt(f"flux run -n1 -g1 {option} true")
    job = flux.last()
    assert done.returncode == 0
    assert ("util" in (flux.memo(job) or {})) == is_measured
    assert (flux.user.home / f"gpu-metrics-{job}.txt").exists() == has_files
    assert ("was not measured: " in done.stderr) == (option == "--gpu-metrics")
    assert (flux.memo(job) or {}).get("status") != "incomplete"


def test_any_text_in_a_name_a_folder_and_the_environment_stays_text(flux):
    text = "$(touch pwned) `id` '\"%s{{7*7}}<script>,\x1b[31m\n é"
    run = 'flux run -n1 -g1 --job-name="$TEXT" -o gpu-metrics="report=$TEXT" true'
    state_home = str(flux.user.home / text)
    flux.run(run, TEXT=text, XDG_STATE_HOME=state_home)
    job = flux.last()
    assert (flux.user.home / text / f"gpu-metrics-{job}.html").exists()
    assert len(list((flux.user.home / text).glob(f"gpu-metrics/*/*/{job}/*/summary.json"))) == 1
    assert flux.summary(job, XDG_STATE_HOME=state_home)["job"]["name"] == text
    assert not list(flux.user.home.rglob("pwned"))


def test_show_takes_every_encoding_and_says_why_a_job_has_no_report(flux):
    flux.user.make_site_store()
    job = flux.finish("-n1 -g1", "until gpu-metrics show >inside.txt; do sleep 0.5; done")
    assert f"report for job {job} " in (flux.user.home / "inside.txt").read_text()
    for encoding in ("dec", "f58", "hex", "dothex", "kvs", "words", "emoji"):
        name = flux.run(f"flux job id --to={encoding} {job}").strip()
        assert flux.summary(name)["job"]["display_id"] == job

    for reason, other in {
        "it had no GPUs": flux.finish("-n1 --gpu-metrics", "true"),
        "it opted out": flux.finish("-n1 -g1 -o gpu-metrics=off", "true"),
        "it is still pending": flux.submit("-n1 -g1 --urgency=hold", "true"),
        "this Flux instance has no such job": "fzzzzzzzz",
    }.items():
        shown = flux.attempt(f"gpu-metrics show {other}")
        assert (shown.returncode, shown.stderr.count("\n")) == (1, 1)
        assert shown.stderr.endswith(f"{reason}\n")


def test_without_a_shared_or_writable_home_the_record_serves(flux):
    done = flux.attempt(
        f"flux run {TWO_NODES} --gpu-metrics gpu-load 2 50", XDG_STATE_HOME="/dev/null/state"
    )
    job = flux.last()
    assert (done.returncode, flux.memo(job)["status"]) == (0, "complete")
    assert "the report is not kept" in done.stderr
    assert len(flux.summary(job)["gpus"]) == 2
    rows = json.loads(flux.run("gpu-metrics jobs --format json"))
    (row,) = (row for row in rows if row["id"] == job)
    assert (row["source"], row["util_mean_pct"]) == ("record", flux.memo(job)["util"])


def test_a_hung_driver_holds_the_job_only_briefly_and_the_figures_so_far_are_kept(flux):
    job = flux.submit(TWO_NODES, f"gpu-load 5 80; touch ready.$FLUX_TASK_RANK; {UNTIL_GO}")
    wait_until(lambda: len(list(flux.user.home.glob("ready.*"))) == 2, "the loads' end")
    flux.user.gpus["node1"].set_traits(MINOR_AT_POSITION[0], "hang")
    flux.go()
    released_at = time.time()
    assert flux.attempt(f"flux job status {job}").returncode == 0
    assert flux.listed(job)["t_cleanup"] - released_at < 8
    assert (flux.memo(job)["status"], flux.memo(job)["nodes_seen"]) == ("partial", 2)
    summary = flux.summary(job)
    assert summary["nodes"]["partial"] == ["node1"]
    # A checkpoint's utilization ends at its last full reading, which may not be its last.
    gpu = summary["gpus"][1]
    gpu["measured_to"] = to_rfc3339(epoch(gpu["measured_from"]) + gpu["measured_s"])
    assert_load(gpu, flux.user.gpus["node1"], 80)


def supervisors(flux, job):
    """By shell rank."""
    return [flux.our_processes(f"^sh .*supervisor.sh .*{job[1:]} {rank} ")[0] for rank in (0, 1)]


def test_a_silent_node_is_named_and_its_last_checkpoint_stands_in(flux):
    job = flux.submit(TWO_NODES, "gpu-load go 80")
    flux.wait_measuring(job)
    flux.run(f"kill -KILL {supervisors(flux, job)[1]}; touch go; flux job status {job}")
    assert flux.memo(job)["status"] == "partial"
    assert flux.summary(job)["nodes"]["partial"] == ["node1"]


def test_term_stops_the_sampler_and_hands_in_its_part_while_the_job_goes_on(flux):
    job = flux.submit("-n1 -g1", "gpu-load 999 80")
    flux.wait_measuring(job, node_count=1)
    (supervisor,) = flux.our_processes("^sh .*supervisor.sh")
    flux.run(f"kill -TERM {supervisor}")
    wait_until(lambda: not flux.our_processes(), "our processes to end")
    assert (flux.listed(job)["status"], flux.memo(job)["gpus"]) == ("RUN", 1)
    assert flux.summary(job)["job"]["state"] == "RUNNING"


def test_a_job_that_ends_with_no_summary_is_marked_and_not_held(flux, jobtap):
    job = flux.submit(TWO_NODES, UNTIL_GO)
    flux.wait_measuring(job)
    flux.run(f"kill -KILL {' '.join(supervisors(flux, job))}; touch go; flux job status {job}")
    flux.wait_ended(job)
    assert flux.memo(job)["status"] == "incomplete"
    assert not [event for event in flux.events(job) if "epilog" in event["name"]]


@pytest.mark.parametrize("python", ["gone", "exit 1", "kill -SEGV $$", "exec sleep 12"])
def test_a_removed_or_broken_package_harms_no_job(flux, jobtap, python):
    plugins = flux.user.home / "left-behind"
    plugins.mkdir(exist_ok=True)
    fake = flux.user.script("python-of-ours", python)
    if python == "gone":
        fake.unlink()
    for file in flux.user.jobtap_plugin.parent.glob("*/*.[lp][uy]*"):
        text = re.sub(r'PYTHON = ".*"', f'PYTHON = "{fake}"', file.read_text())
        (plugins / file.name).write_text(text)
    done = flux.attempt(
        "flux run -n1 -g1 --gpu-metrics sh -c 'echo out; touch ended; exit 5'",
        FLUX_SHELL_RC_PATH=str(plugins),
        FLUX_CLI_PLUGINPATH=str(plugins),
    )
    assert (done.returncode, done.stdout) == (5, "out\n")
    ended_at = (flux.user.home / "ended").stat().st_mtime
    assert flux.listed(flux.last())["t_cleanup"] - ended_at < 8
    assert ("the package is gone" in done.stderr) == (python == "gone")
    assert flux.memo(flux.last())["status"] == "incomplete"


def test_a_bad_option_is_refused_at_submission_by_each_plugin_alike(flux, jobtap):
    good = [1, 0, True, False, "off", "interval=2,report=a,b", {"interval": 2.5, "report": "x"}]
    good += [{}, {"interval": "1500ms"}, {"report": "x"}]
    bad = [5, "on", "interval=99", [], {"interval": 0.5}, {"interval": "2,off"}, {"report": 3}]
    bad += [{"report": ""}, {"x": 1}, {"interval": True}, {"interval": "report=x"}]
    for option in good + bad:
        submit = 'flux submit --urgency=hold -o "gpu-metrics=$OPTION"'
        by_cli = flux.attempt(f"{submit} --dry-run true", OPTION=json.dumps(option))
        by_jobtap = flux.attempt(
            f"{submit} true", OPTION=json.dumps(option), FLUX_CLI_PLUGINPATH=""
        )
        for done in (by_cli, by_jobtap):
            assert ("bad gpu-metrics option" in done.stderr) == (option in bad), option
            assert done.returncode == (option in bad)


def test_the_live_views_know_the_job_and_its_gpus(flux):
    script = (
        "export NVML_STANDIN_DIR=$GPUS_OF_NODES/$(this-node); gpu-metrics -format json | jq -c .; "
        f"GPU=0 {REPOSITORY}/tests/cluster/gpu-process go 50 100 & "
        "until [ -s $NVML_STANDIN_DIR/processes ]; do sleep 0.1; done; "
        "gpu-metrics top --once --processes -o json; touch go; wait"
    )
    job = flux.finish("-n1 -g1 -o gpu-metrics=off", f"{script}; echo $CUDA_VISIBLE_DEVICES")
    snapshot, (process,), position = map(
        json.loads, flux.run(f"flux job attach {job}").splitlines()
    )
    assert snapshot["environment"]["orchestrator"] == "flux"
    (gpu,) = snapshot["devices"]
    assert gpu["UUID"] in [flux.user.uuid(node, position) for node in flux.user.gpus]
    assert process["job"] == job.replace("ƒ", "f")


def test_a_job_is_told_of_its_one_busy_loader(flux):
    flux.user.configure(advice_after=0)
    (flux.user.home / "loader.py").write_text("import time\nwhile time.process_time() < 8: pass")
    job = flux.finish(
        "-n1 -c2 -g1", "gpu-load loaded 30 0.01 40000 & python3 loader.py; touch loaded; wait"
    )
    summary = flux.summary(job)
    (node,) = summary["host"]["nodes"]
    assert (node["cpus"], node["cpu_used_s"]) == (
        2,
        pytest.approx(summary["host"]["cpu_used_s"], abs=0.3),
    )
    assert summary["advice"][0]["rule"] == "few-workers"
