"""Nested, mixed and vanished instances, and a site's housekeeping, on real Flux."""

import csv
import json

import pytest

from tests.cluster import wait_until
from tests.flux.instance import UNTIL_GO, Instance
from tests.truth import assert_loads


def bound(summary):
    return [(gpu["node"], gpu["uuid"]) for gpu in summary["gpus"]]


def test_a_nested_job_gets_its_own_gpus_and_counts_once(user):
    inner = (
        "flux run -N2 -n2 -g1 --gpu-metrics gpu-load 2 80; "
        "gpu-metrics show $(flux job last) --format json >inner.json; "
        "gpu-metrics jobs --format json >inside.json; gpu-metrics show --format json >outer.json"
    )
    with Instance(user) as flux:
        # So that the allocation has other GPUs on each node.
        neighbour = flux.submit("-n1 -g2 --requires=host:node0 -o gpu-metrics=off", "sleep 999")
        flux.run(f"flux job wait-event {neighbour} start")
        flux.run(f"flux alloc -N2 -n2 -g2 {user.job_shell_option} sh -c '{inner}'")
        outer = flux.summary(flux.last())
        flux.run(f"flux cancel {neighbour}")

    summary, from_inside, listed_inside = (
        json.loads((user.home / f"{name}.json").read_text())
        for name in ("inner", "outer", "inside")
    )
    assert bound(summary) == [("node0", user.uuid("node0", 2)), ("node1", user.uuid("node1", 0))]
    assert_loads(summary, user.gpus, 80, 80)
    assert set(bound(summary)) < set(bound(outer))
    assert summary["job"]["parent_id"] == outer["job"]["id"] == from_inside["job"]["id"]
    assert summary["job"]["cluster"] != outer["job"]["cluster"]

    ids = {summary["job"]["display_id"], outer["job"]["display_id"]}
    listed = json.loads(user.run("gpu-metrics jobs --format json"))
    assert ids & {row["id"] for row in listed} == {outer["job"]["display_id"]}
    assert ids & {row["id"] for row in listed_inside} == {summary["job"]["display_id"]}
    # Both instances have gone, and Flux need not even be there.
    program = user.run("command -v gpu-metrics").strip()
    for gone in (summary, outer):
        for name in (gone["job"]["id"], gone["job"]["display_id"].replace("f", "ƒ", 1)):
            assert json.loads(user.run(f"PATH=/ {program} show {name} --format json")) == gone


def test_a_gpu_outside_the_instances_own_is_not_measured(user):
    """As under a Slurm job with GPUs 1 and 2, which Flux numbers 0 and 1."""
    resources = [{"hosts": "node[0-1]", "cores": "0", "gpus": "0-1"}]
    with Instance(user, resources=resources, broker_environ="CUDA_VISIBLE_DEVICES=1,2") as flux:
        outside, inside = flux.summary(flux.finish("-N1", "sleep 1"))["gpus"]
    assert (outside["uuid"], inside["uuid"]) == (None, user.uuid("node0", 1))
    assert "not among those that this Flux instance" in outside["unavailable"]["util_mean_pct"]


def test_a_leader_without_gpus_runs_nothing_of_ours(user):
    resources = [{"hosts": "node[0-1]", "cores": "0"}, {"hosts": "node1", "gpus": "2"}]
    with Instance(user, resources=resources) as flux:
        job = flux.submit("-N2 --gpu-metrics --output=mixed.txt", UNTIL_GO)
        flux.wait_measuring(job, node_count=1)
        assert len(flux.our_processes("^sh .*supervisor.sh")) == 1
        flux.run(f"touch go; flux job status {job}")
        assert (flux.memo(job)["status"], flux.memo(job)["nodes"]) == ("complete", 1)
        summary = flux.summary(job)
    assert bound(summary) == [("node1", user.uuid("node1", 2))]
    assert (user.home / f"gpu-metrics-{job}.txt").exists()


def test_a_late_node_completes_a_partial_result(user):
    with Instance(user) as flux:
        # With a file for each node, the leader does not wait for the others' output.
        options = "-N2 -n2 -g1 --gpu-metrics --output=late.{{node.id}} -o exit-timeout=none"
        job = flux.submit(options, UNTIL_GO)
        flux.wait_measuring(job)
        (supervisor,) = flux.our_processes(f"^sh .*supervisor.sh .*{job[1:]} 1 ")
        flux.run(f"kill -STOP {supervisor}; touch go")
        try:
            wait_until(lambda: flux.memo(job)["status"] == "partial", "the partial memo")
        finally:
            flux.run(f"kill -CONT {supervisor}")
        flux.wait_ended(job)
        memos = [event["context"] for event in flux.events(job) if event["name"] == "memo"]
        assert memos[-1]["gpu_metrics"]["status"] == "complete"
        cluster = flux.summary(job)["job"]["cluster"]
    on_file = json.loads((user.home / f"gpu-metrics-{job}.json").read_text())
    assert on_file == user.summary(f"{cluster}/{job}")
    assert on_file["nodes"] == {
        "expected": 2,
        "reported": 2,
        "missing": [],
        "partial": [],
        "left": [],
    }


def test_an_instance_keeps_its_name_over_a_restart_and_equal_ids_stay_apart(user):
    user.make_site_store()
    (user.home / "statedir").mkdir()
    summaries = []
    for options in ([f"-Sstatedir={user.home}/statedir"],) * 2 + ([],):
        with Instance(user, *options) as flux:
            summaries.append(flux.summary(flux.finish("-n1 -g1", "true")))
    first, restarted, other = (summary["job"] for summary in summaries)
    assert first["cluster"] == restarted["cluster"] != other["cluster"]

    # Flux cannot be made to repeat an id, so one job's files are given the other's.
    store = user.home / ".local/state/gpu-metrics"
    (file,) = store.glob(f"{other['cluster']}/*/{other['id']}/*/summary.json")
    file.write_text(file.read_text().replace(other["id"], first["id"]))
    file.parent.parent.rename(file.parent.parent.with_name(first["id"]))
    refused = user.attempt(f"gpu-metrics show {first['id']}")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    for job in (first, other):
        name = f"{job['cluster']}/{first['display_id']}"
        assert name in refused.stderr
        assert user.summary(name)["job"]["submit"] == job["submit"]


FORGE = """
import json, subprocess, sys
entry = json.load(open("entry.json"))
part = entry["part"]
part["job"] |= {"uid": 4242, "user": "somebody-else", "id": "../../x", "cluster": "/etc"}
part["started_at"] = part["measured_from"] = part["updated_at"] = float(sys.argv[1])
exec(sys.argv[2])
subprocess.run(["flux", "kvs", "put", "gpu_metrics.rank0=" + json.dumps(entry)], check=True)
"""


def test_install_names_the_older_script_that_hides_our_housekeeping(user):
    install = "gpu-metrics install flux --housekeeping --root image"
    assert "in place of housekeeping.d" not in " ".join(user.run(install).split())
    (folder,) = (user.home / "image").rglob("housekeeping.d")
    folder.with_suffix("").touch(0o755)
    assert "in place of housekeeping.d" in " ".join(user.run(install).split())


def test_install_prints_no_list_that_would_replace_the_sites_plugins(user):
    printed = user.run("gpu-metrics install flux --root image")
    assert '{load = "gpu-metrics.so"}' in printed
    assert "plugins =" not in printed


def test_housekeeping_fills_the_sites_store_and_trusts_flux_alone_for_what_was_held(user):
    user.run("mkdir site; gpu-metrics install flux --housekeeping --root image")
    (script,) = (user.home / "image").rglob("housekeeping.d/gpu-metrics")
    handed = user.script("handed", f"cat >>{user.home}/handed.jsonl")
    user.configure(on_summary=handed)
    (user.home / "forge.py").write_text(FORGE)
    config = f"--conf=job-manager.housekeeping.command={json.dumps([str(script)])}"
    with Instance(user, config) as flux:
        honest = flux.finish("-N2 -n2 -g2 --setattr=bank=vision", "gpu-load 2 50")
        flux.run(f"flux job info {honest} guest.gpu_metrics.rank0 >entry.json")
        off = "-n1 -g2 -o gpu-metrics=off --setattr=bank=speech"
        others = [
            flux.finish(off, command)
            for command in (
                "sleep 1",
                "flux kvs put gpu_metrics.rank0='{'",
                "flux kvs put gpu_metrics.rank0.folder=1",
                "python forge.py $(date +%s) \"part['gpus'].pop()\"",
                "python forge.py 1e300 pass",
                "python forge.py $(date +%s) \"for gpu in part['gpus']: "
                "gpu['timeline']['step_s'] = gpu['figures']['measured_s'] = "
                "gpu['figures']['idle_s'] = 0\"",
            )
        ]
        flux.finish("-n1 --setattr=bank=speech", "true")
        wait_until(lambda: not flux.run("flux housekeeping list -n"), "housekeeping")
        assert flux.run("flux resource drain -n") == ""
        listed = {job: flux.listed(job) for job in (honest, *others)}
        # Once the instance has gone, another test's job may have the same id.
        own_summary = flux.summary(honest)

    elsewhere = {"XDG_STATE_HOME": str(user.home / "another-state")}
    printed = user.run("gpu-metrics jobs --all-users --by account --format csv", **elsewhere)
    accounts = {row["account"]: row for row in csv.DictReader(printed.splitlines())}
    assert {name: row["jobs"] for name, row in accounts.items()} == {"vision": "1", "speech": "6"}
    for name, gpus, jobs in (("vision", 4, [honest]), ("speech", 2, others)):
        held_s = sum(listed[job]["t_cleanup"] - listed[job]["t_run"] for job in jobs)
        assert float(accounts[name]["gpu_hours"]) * 3600 == pytest.approx(gpus * held_s, abs=0.1)
    assert float(accounts["speech"]["measured_gpu_hours"]) == 0

    summary = user.summary(honest, **elsewhere)
    assert (summary["user_supplied"], bound(summary)) == (True, bound(own_summary))
    assert "supplied by the job's owner" in summary["notes"][-1]
    assert [path.name for path in (user.home / "site").glob("*/*")] == [str(summary["job"]["uid"])]
    handed = list(map(json.loads, (user.home / "handed.jsonl").read_text().splitlines()))
    assert handed[0] == summary
    assert {item["job"]["display_id"] for item in handed}.isdisjoint(others[:-1])
    own = json.loads(user.run("gpu-metrics jobs --account vision --format json"))
    assert [row["id"] for row in own] == [honest]


def test_doctor_finds_what_is_broken_and_install_mends_it(user):
    def failures(**variables):
        done = user.attempt("gpu-metrics doctor flux --format json", **variables)
        findings = json.loads(done.stdout)["findings"]
        failed = [finding["check"] for finding in findings if finding["status"] == "fail"]
        assert done.returncode == bool(failed)
        return failed

    both = ["flux-shell-plugin", "flux-cli-plugin"]
    assert failures() == []
    assert failures(FLUX_SHELL_RC_PATH="") == both[:1]
    (user.jobtap_plugin.parent / "cli/gpu_metrics_option.py").write_text("")
    assert failures() == both[1:]
    assert user.run("gpu-metrics install flux --user").count("wrote ") == 1
    assert failures() == []
