"""Unused time adds up, and a verdict is earned."""

import json
import random

import pytest

from gpu_metrics.advice.rule_reader import read_rules
from gpu_metrics.base.files import Damaged
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize, summarize_array
from gpu_metrics.model.conform import conformed_part
from gpu_metrics.model.older_summary import read_summary
from gpu_metrics.model.row import Run, row_of, summed
from gpu_metrics.model.stalls import BUILT_IN_LIMITS
from gpu_metrics.model.token import format_token, parse_token, summary_from_token
from gpu_metrics.model.verdict import BUILT_IN_GOOD_PCT
from gpu_metrics.report.render import render
from tests.parts import thread
from tests.scenes import HOUR, MIB, gpu, host, outcome_of, rules, run_of

WORK, HANG = (HOUR, 100, 500, 40), (HOUR, 100, 150, 0)


def summary_of(*nodes, **facts):
    return outcome_of(*nodes, **facts).summary


def causes(summary):
    return {
        name: round(h, 2) for name, h in summary["totals"]["unused_by_cause"].items() if h > 0.004
    }


def any_job(seed):
    dice = random.Random(seed)

    def stretch():
        return dice.choice([(0, 70, 0), (100, 150, 0), (dice.randint(1, 100), 400, 30)])

    lengths_s = [dice.randint(200, 3000) for _ in range(4)]
    waits = ("workers", "main_thread", "pinned", "all_cores", "reading", "writing", "slower_gpu")

    def any_gpu():
        waits_s = {wait: dice.uniform(0, 1500) for wait in dice.sample(waits, 2)}
        return gpu(*((length_s, *stretch()) for length_s in lengths_s), waits_s=waits_s)

    nodes = [[any_gpu() for _ in range(dice.randint(1, 2))] for _ in range(dice.randint(1, 2))]
    hosts = [host(sum(lengths_s), thread(1)) for _ in nodes] if seed % 2 else ()
    return summary_of(*nodes, hosts=hosts, interactive=dice.choice([True, False, None]))


@pytest.fixture(scope="module")
def any_jobs():
    return list(map(any_job, range(60)))


def test_the_causes_add_up_to_the_total(any_jobs):
    for totals in [job["totals"] for job in any_jobs]:
        assert min(totals["unused_by_cause"].values()) >= 0
        assert sum(totals["unused_by_cause"].values()) == pytest.approx(totals["unused_gpu_hours"])


def test_a_job_that_used_too_little_is_poor_and_gets_advice(any_jobs):
    low = [j for j in any_jobs if j["totals"]["unused_gpu_hours"] > 0.3 * j["totals"]["gpu_hours"]]
    assert len(low) > 40
    assert all(job["verdict"]["kind"] == "poor" and job["advice"] for job in low)


def test_warnings_come_by_their_gpu_hours(any_jobs):
    for job in any_jobs:
        hours = [item["gpu_hours"] for item in job["advice"] if item["severity"] != "info"]
        assert hours == sorted(hours, reverse=True)


def test_each_cause_of_one_job():
    load = [(HOUR, 0), (5 * HOUR, 60, 400, 30), HANG, (2 * HOUR, 0)]
    working = gpu(*load, waits_s={"workers": 0.7 * HOUR, "reading": 0.3 * HOUR})
    assert causes(summary_of([working, gpu((9 * HOUR, 0))])) == {
        "never_used": 9,
        "start": 1,
        "cpu": 0.7,
        "io": 0.3,
        "stalled": 1,
        "tail": 2,
        "unexplained": 1,
    }


def test_stalled_time_is_counted_once():
    summary = summary_of([gpu(WORK, (HOUR, 96, 150, 0))])
    assert (summary["totals"]["unused_gpu_hours"], causes(summary)) == (1, {"stalled": 1})


def test_the_idle_gpu_of_the_rank_that_hung_is_stalled_too():
    assert causes(summary_of([gpu(WORK, HANG)], [gpu(WORK, (HOUR, 0))])) == {"stalled": 2}


def test_a_rank_that_spins_for_a_slower_node_did_not_wait_for_its_cpu():
    waiting = gpu((HOUR, 40), waits_s={"main_thread": 0.6 * HOUR})
    assert causes(summary_of([gpu((HOUR, 100))], [waiting])) == {"slower_gpu": 0.6}


def test_a_shard_that_uses_all_its_share_has_no_unused_time():
    summary = summary_of([gpu((HOUR, 25), sharing="shard", fraction=0.25)])
    assert (summary["totals"]["unused_gpu_hours"], summary["verdict"]["kind"]) == (0, "good")


@pytest.mark.parametrize(
    ("load", "facts", "kind", "text"),
    [
        ([(HOUR, 90)], {}, "good", "The GPUs were put to good use, for 90% of the time."),
        ([(HOUR, 90)], {"state": "CANCELLED"}, "good", "The GPUs were put"),
        ([(HOUR, 69)], {}, "poor", "The GPUs had no work for 31%"),
        ([(200, 90)], {}, "unknown", "Too short"),
        ([(HOUR, 90), (HOUR, None)], {}, "unknown", "Too little"),
        ([(HOUR, 90)], {"silent": 1}, "unknown", "No fault found, but not everything"),
        (
            [(HOUR, 90)],
            {"state": "FAILED", "exit_code": "3:0"},
            "failed",
            "The job failed with exit status 3. The GPUs were put",
        ),
        (
            [(20, 90)],
            {"state": "FAILED", "exit_code": "0:9"},
            "failed",
            "The job was killed by signal 9.",
        ),
        (
            [WORK, HANG],
            {"state": "TIMEOUT"},
            "failed",
            "The job ran into its time limit. The job looked busy",
        ),
        (
            [(20, 90)],
            {"state": "OUT_OF_MEMORY"},
            "failed",
            "The job ran out of host memory. The job needs more",
        ),
        ([(HOUR, 90)], {"state": "FAILED", "interactive": True}, "good", "The GPUs were put"),
    ],
)
def test_the_verdict(load, facts, kind, text):
    verdict = summary_of([gpu(*load)], **facts)["verdict"]
    assert (verdict["kind"], verdict["text"][: len(text)]) == (kind, text)


def test_a_job_that_fails_at_once_is_told_that_its_memory_was_full():
    summary = summary_of([gpu((20, 5), mem_mib=0.98 * MIB)], state="FAILED", exit_code="1:0")
    assert summary["verdict"]["text"] == (
        "The job failed with exit status 1. GPU memory was full just before the end."
    )


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_a_report_opens_with_the_verdict_and_the_split(form):
    outcome = outcome_of([gpu((HOUR, 30), waits_s={"workers": 0.6 * HOUR})], hosts=[host()])
    opening = render(form, *outcome, Settings()).partition("What to change")[0]
    assert all(
        words in opening for words in ("Poor. The GPUs waited", "Waiting for the CPU", "60%")
    )


def test_a_sites_own_wording_of_the_verdict_is_kept(tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/phrases.j2").write_text("{% macro verdict(a, b, c) %}Ours{% endmacro %}")
    settings = Settings(file=tmp_path / "config.yaml")
    assert "Verdict     Ours" in render("text", *outcome_of([gpu(WORK)]), settings)


def test_the_limits_in_the_code_are_those_of_the_built_in_rules():
    book = read_rules(None)
    assert (book.stall_limits, book.good_used_pct) == (BUILT_IN_LIMITS, BUILT_IN_GOOD_PCT)


def test_the_token_has_the_unused_hours():
    assert parse_token(format_token(summary_of([gpu(WORK, HANG)])))["unused_h"] == 1


def test_an_earlier_token_gives_them_from_its_utilization():
    pairs = parse_token("gm1:gpus=4,gpu_h=8.0,util=25,cov=50")
    job = summary_of([gpu(WORK)])["job"]
    assert summary_from_token(pairs, job)["totals"]["unused_gpu_hours"] == 3


def test_an_earlier_summary_gets_the_total_and_no_causes(tmp_path):
    old = summary_of([gpu((HOUR, 60, 500, 40), HANG)])
    for record in (old, old["totals"], *old["gpus"]):
        for field in [name for name in record if name.startswith(("unused", "verdict", "stalls"))]:
            del record[field]
    (tmp_path / "summary.json").write_text(json.dumps(old))
    read = read_summary(tmp_path / "summary.json")
    assert (read["totals"]["unused_gpu_hours"], read["verdict"]["kind"]) == (1.4, "poor")
    assert "unused_by_cause" not in read["totals"]


def test_an_earlier_samplers_stalls_are_read_off_its_timeline():
    (part,), facts = run_of([gpu(WORK, HANG)])
    part["gpus"][0] |= {"stalls": None, "waits_s": None}
    summary = summarize([part], facts, Settings(), final=True).summary
    assert summary["gpus"][0]["stalled_s"] == pytest.approx(HOUR, abs=32)


def test_a_roll_up_adds_up_even_with_runs_that_have_no_causes():
    new, old = summary_of([gpu(WORK, HANG)]), summary_of([gpu((HOUR, 50))])
    old["totals"]["unused_by_cause"] = None
    sums = summed([row_of(Run(None, summary)) for summary in (new, old)])
    assert causes({"totals": sums}) == {"stalled": 1, "unexplained": 0.5}


def test_an_arrays_worst_task_is_one_that_hung_at_full_utilization():
    loads = [[(2 * HOUR, 80)], [WORK, HANG], [(2 * HOUR, 60)]]
    tasks = [summary_of([gpu(*load)], display_id=f"7_{n}") for n, load in enumerate(loads)]
    array = summarize_array("7", [Run(None, task) for task in tasks], 0, Settings()).summary
    assert [task["id"] for task in array["worst"]] == ["7_1", "7_2", "7_0"]
    assert (array["verdict"]["kind"], rules(array)[0]) == ("poor", "stalled")


def test_a_report_does_not_call_stalled_time_used():
    report = " ".join(render("text", *outcome_of([gpu(WORK, HANG)]), Settings()).split())
    assert "Used 50% of the time; stalls make it look like 100% mean utilization" in report


@pytest.mark.parametrize("spell_s", [[5], [9, 5], [0, 1e300], [1, 2, 3]])
def test_a_part_with_an_impossible_stall_is_damaged(spell_s):
    (part,), _ = run_of([gpu(WORK, HANG)])
    part["gpus"][0]["stalls"]["spells_s"] = [spell_s]
    with pytest.raises(Damaged, match="bad times"):
        conformed_part(json.loads(json.dumps(part)), "n0.part")
