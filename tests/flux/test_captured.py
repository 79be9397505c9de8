"""Resource sets and eventlogs from a real instance, against what its `flux jobs` made of them."""

import json
import keyword
from types import SimpleNamespace

import pytest

from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings
from gpu_metrics.config.spec import Spec
from gpu_metrics.model import hostlist
from gpu_metrics.model.merge import merge
from gpu_metrics.schedulers.flux import ids
from gpu_metrics.schedulers.flux.job import parse_job
from gpu_metrics.schedulers.flux.option import spec_of
from gpu_metrics.schedulers.flux.record import (
    facts_at_end,
    post_summary,
    read_entries,
    summary_in_memo,
)
from tests.cluster import REPOSITORY
from tests.scenes import HOUR, gpu, outcome_of, run_of

JOBS = json.loads((REPOSITORY / "tests/data/flux/jobs.json").read_text())["jobs"]
ENDED = [name for name in JOBS if name != "pending"]


def parsed(name, until=None, **replaced):
    """With `until`, the job as it was just before that event."""
    documents = JOBS[name] | replaced
    if until:
        before = documents["eventlog"].split(f'"name":"{until}"')[0]
        documents["eventlog"] = before.rpartition("\n")[0]
    return parse_job(documents["listed"]["id"], documents, "flux-node0-00000000", None)


@pytest.mark.parametrize("name", ENDED)
def test_a_job_reads_as_flux_lists_it(name):
    job, listed = parsed(name), JOBS[name]["listed"]
    assert (job.uid, job.facts.name, job.facts.account) == (
        *(listed["userid"], listed["name"], listed.get("bank")),
    )
    assert job.facts.state == listed["result"].replace("CANCELED", "CANCELLED")
    assert [node.name for node in job.nodes] == hostlist.expand(listed["nodelist"])
    assert (job.facts.cpus, job.facts.slots) == (listed["ncores"], listed["ntasks"])
    assert (job.facts.time_limit_s or 0) == listed["duration"]
    assert job.facts.start == pytest.approx(listed["t_run"], abs=0.001)
    assert job.memo == listed["annotations"].get("user", {}).get("gpu_metrics", {})
    code, signal = map(int, job.facts.exit_code.split(":"))
    assert (code or -signal) == listed["returncode"]


@pytest.mark.parametrize(
    ("name", "gpu_ids", "host_list"),
    [
        ("completed", [[0, 1], [0, 1]], "node[0-1]"),
        ("whole-nodes", [[0, 1, 2, 3]] * 2, "node[0-1]"),
        ("leader-without-gpus", [[], [0, 1, 2, 3]], "node1"),
        ("without-gpus", [[]], ""),
        ("pending", [], ""),
    ],
)
def test_each_shell_rank_has_its_gpus(name, gpu_ids, host_list):
    job = parsed(name)
    assert ([node.gpu_ids for node in job.nodes], job.gpu_host_list) == (gpu_ids, host_list)


def test_brokers_on_one_host_are_kept_apart():
    execution = JOBS["completed"]["R"]["execution"] | {"nodelist": ["big,big"]}
    assert parsed("completed", R={"execution": execution}).gpu_host_list == "big.0,big.1"


@pytest.mark.parametrize("value", [None, 7, [], {"a": 1}, "x"])
def test_a_jobspec_of_any_shape_still_gives_what_was_held(value):
    system = dict.fromkeys(("job", "bank", "queue", "cwd", "shell"), value)
    jobspec = {"attributes": {"system": system}, "tasks": value, "resources": [{"count": value}]}
    assert parsed("completed", jobspec=jobspec).booking().gpus == 4


@pytest.mark.parametrize(
    ("name", "statuses", "state"),
    [
        ("completed", [0, 0], "COMPLETED"),
        ("completed", [0], None),
        ("failed", [0, 768], "FAILED"),
        ("failed", [768], "FAILED"),
        ("cancelled", [15], "CANCELLED"),
        ("timed-out", [14], "TIMEOUT"),
        ("killed-shell", [0, None], "FAILED"),
        ("leader-without-gpus", [0], None),
    ],
)
def test_before_flux_knows_the_end_the_shells_tell_it_or_it_is_unknown(name, statuses, state):
    entries = {
        f"node{n}": {"wait_status": status, "shell_died": status is None, "cpu_used_s": 1}
        for n, status in enumerate(statuses)
    }
    facts = facts_at_end(parsed(name, until="finish"), entries)
    assert facts.exit_code in (None, parsed(name).facts.exit_code)
    assert (facts.state, facts.cpu_used_s) == (state, 2 if state == "COMPLETED" else None)


@pytest.mark.parametrize("name", JOBS)
def test_ids_are_flux_own(name):
    listed = JOBS[name]["listed"]
    assert {ids.decode(text) for text in JOBS[name]["ids"]} == {listed["id"]}
    assert ids.as_f58(listed["id"]) == listed["jobid"].replace("ƒ", "f")


@pytest.mark.parametrize("text", ["", "f", "f0", "fzzzzzzzzzzz", "9" * 19, "0x", "run-1", "-1"])
def test_other_text_is_no_id(text):
    assert ids.decode(text) is None


def test_the_option_in_each_form():
    forms = [None, 1, True, 0, False, "off", {"interval": 2, "report": "a,b"}]
    on, off = Spec(), Spec(off=True)
    assert list(map(spec_of, forms)) == [None, on, on, off, off, off, Spec(False, 2, "a,b")]
    for bad in (5, [], "on", {"interval": 0.5}, {"report": 1}, {"off": 1}):
        with pytest.raises(Failure, match="bad gpu-metrics option"):
            spec_of(bad)


class Memos(list):
    """Takes the memos for a job whose record stays as it is."""

    def __init__(self, job):
        self.job = lambda _: job

    def call(self, _name, _job_id, memo):
        self.append(memo)


def test_a_partial_result_never_replaces_a_complete_one():
    partial = merge(*run_of([gpu((HOUR, 50))], silent=1), final=True)
    for until, statuses in ((None, []), ("start", ["partial"])):
        job = parsed("completed", until)
        post_summary(memos := Memos(job), job, partial, Settings())
        assert [memo["status"] for memo in memos] == statuses


def test_the_memo_has_plain_keys_and_gives_the_totals_back():
    job = parsed("completed")
    summary = outcome_of([gpu((HOUR, 50))], [gpu((HOUR, 70))]).summary
    post_summary(memos := Memos(job), job, summary, Settings())
    assert all(key.isidentifier() and key[0] != "_" for key in memos[0])
    assert not any(map(keyword.iskeyword, memos[0]))
    totals = summary_in_memo(job._replace(memo=memos[0]))["totals"]
    assert (totals["gpus"], totals["gpu_hours"], totals["util_mean_pct"]) == (2, 2, 60)
    post_summary(memos, job, summary, Settings(record_field=None))
    assert memos[1] == {"schema": 1, "status": "complete"}


def test_a_kvs_entry_of_format_1_opens_and_a_damaged_one_is_named():
    stored = (REPOSITORY / "tests/data/format-1/flux/kvs-entry.json").read_text()
    kvs, damage = SimpleNamespace(call=lambda *_: [stored, stored[:100]]), []
    entries = read_entries(kvs, parsed("completed"), damage.append)
    assert list(entries) == ["node0"]
    assert entries["node0"]["part"]["gpus"][0]["figures"]["util_p50_pct"] == 60
    assert ["guest.gpu_metrics.rank1 is damaged" in line for line in damage] == [True]


BUSY, IDLE = gpu((HOUR, 90)), gpu((HOUR, 0), mem_mib=0)


@pytest.mark.parametrize(
    ("nodes", "facts", "change"),
    [
        ([[BUSY, BUSY, IDLE, IDLE]] * 2, {"slots": 2}, "-n2 -g2"),
        ([[BUSY, BUSY, IDLE, IDLE]] * 2, {"slots": 8}, None),
        ([[BUSY], [IDLE]], {"slots": 2}, "--nodes=1"),
        ([[gpu((HOUR, 30))] * 2], {"slots": 2, "cpus": 4, "cpu_used_s": 4 * HOUR}, "-c4"),
        ([[gpu((HOUR, 90), ecc_uncorrected=1)]], {}, "--requires=-host:n0"),
    ],
)
def test_advice_is_in_flux_syntax(nodes, facts, change):
    advice = outcome_of(*nodes, job={"scheduler": "flux"}, **facts).summary["advice"]
    assert advice[0]["change"] == change
