"""Phases and progress, from a program's calls to the summary, against the stand-in's true load."""

import csv
import json
import os
import re

import pytest

from gpu_metrics.finish.outcome import summarize
from gpu_metrics.marks import wire
from gpu_metrics.model.recovery import parts_from
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.report.render import render
from tests.sampler.rig import BEGAN_AT, SETTINGS
from tests.sampler.test_causes import LOADING, QUIET, WRITING, ScriptedHost, seconds_by_cause
from tests.scenes import HOUR, rules
from tests.standin import BUSY_W, IDLE_W, SPINNING
from tests.truth import SAMPLE_S


def add_gpu(node, *stretches):
    """Each is the age at which it begins, utilization, and perhaps MiB and a kind of kernel."""
    minor = node.add(util_pct=0)
    for age_s, util_pct, *rest in stretches:
        mem_mib, *kernel = rest or [2000]
        node.set_load(minor, util_pct, mem_mib=mem_mib, start=BEGAN_AT + age_s, kernel=kernel)
    return minor


def by_name(summary):
    return {phase["name"]: phase for phase in summary["phases"]}


def test_each_phase_has_the_true_figures_of_its_own_time(node, program):
    minors = [add_gpu(node, (0, 0, 900), (31.3, pct, 30_000), (92.7, 20, 8000)) for pct in (90, 60)]
    times_s = {"load": (0.5, 31.3), "train": (31.3, 92.7), "eval": (92.7, 118)}
    process = program.process()
    for name, when_s in times_s.items():
        program.phase(process, name, *when_s)
    phases = by_name(node.run(120).summary)
    assert list(phases) == list(times_s)
    assert [phase["mem_peak_mib"] for phase in phases.values()] == [900, 30_000, 8000]
    for name, (from_s, to_s) in times_s.items():
        phase, when = phases[name], (BEGAN_AT + from_s, BEGAN_AT + to_s)
        busy_s = sum(node.true_busy_s(minor, *when) for minor in minors)
        energy_j = sum(node.true_energy_j(minor, *when) for minor in minors)
        assert phase["held_s"] == pytest.approx(to_s - from_s, abs=0.002)
        assert phase["util_mean_pct"] == pytest.approx(50 * busy_s / (to_s - from_s), abs=0.5)
        assert phase["unused_gpu_hours"] * HOUR == pytest.approx(
            2 * (to_s - from_s) - busy_s, abs=0.3
        )
        # An edge is known to within one of the driver's samples.
        assert phase["energy_j"] == pytest.approx(energy_j, abs=2 * (BUSY_W - IDLE_W) * SAMPLE_S)


def test_a_phase_that_repeats_is_added_up_in_a_part_of_bounded_size(node, program):
    turns_s = range(0, 3000, 10)
    node.set_load(node.add(util_pct=0), 70, period_s=10, start=BEGAN_AT)
    process = program.process()
    for at_s in turns_s:
        program.phase(process, "step", at_s + 0.01, at_s + 7)
    run = node.run(3000)
    (phase,) = run.summary["phases"]
    assert (phase["count"], phase["held_s"]) == (300, pytest.approx(300 * 6.99))
    # The driver's samples straddle the ends of each turn.
    assert phase["util_mean_pct"] == pytest.approx(100, abs=100 * SAMPLE_S / 7)
    assert len(phase["spells_s"]) == 64
    assert sum(inside_s for *_, inside_s in phase["spells_s"]) == pytest.approx(phase["held_s"])


def test_a_phase_includes_those_inside_it_and_the_innermost_explains_idle_time(node, program):
    add_gpu(node, (0, 100), (100, 0), (130, 100))
    process = program.process()
    program.phase(process, "train", 0.1, 200)
    program.phase(process, "save", 100, 130)
    run = node.run(200)
    train, save = run.summary["phases"]
    assert (train["held_s"], train["parent"]) == (pytest.approx(199.9, abs=0.01), None)
    assert (save["held_s"], save["parent"]) == (30, "train")
    assert seconds_by_cause(run) == pytest.approx({"phase:save": 30}, abs=0.5)


def test_the_same_phase_from_many_ranks_counts_once_and_their_progress_adds_up(node, program):
    minor = add_gpu(node, (0, 50))
    for rank in range(4):
        process = program.process()
        program.phase(process, "train", 10 + rank, 57 + rank)
        for at_s in range(20, 50):
            program.at(at_s, process.add, b"samples", 512.0)
    run = node.run(100)
    (phase,) = run.summary["phases"]
    assert (phase["count"], phase["held_s"]) == (1, 50)
    count, true_j = 4 * 30 * 512, node.true_energy_j(minor, BEGAN_AT + 10, BEGAN_AT + 60)
    assert phase["progress"]["samples"] == pytest.approx(
        {"count": count, "per_s": count / 50, "energy_j_per_unit": true_j / count}, rel=0.01
    )
    assert run.summary["progress"]["samples"] == pytest.approx(
        {"count": count, "per_s": count / 100, "energy_j_per_unit": 2 * true_j / count}, rel=0.01
    )


def test_progress_belongs_to_the_phase_of_the_rank_that_logs_it(node, program):
    add_gpu(node, (0, 50))
    quick, slow = program.process(), program.process()
    program.phase(quick, "eval", 10, 20)
    program.phase(slow, "train", 1, 15)
    program.at(12, slow.add, b"samples", 7.0)
    phases = by_name(node.run(20).summary)
    assert (phases["train"]["progress"]["samples"]["count"], phases["eval"]["progress"]) == (7, {})


def test_a_mark_lasts_until_the_next_and_holds_the_programs_phases(node, program):
    add_gpu(node, (0, 50))
    program.mark(1, "stage")
    program.mark(10, "compute")
    program.phase(program.process(), "solve", 12, 18)
    program.mark(25)
    found = [(p["name"], p["held_s"], p["parent"]) for p in node.run(30).summary["phases"]]
    assert found == [("stage", 9, None), ("compute", 15, None), ("solve", 6, "compute")]


def test_a_phase_ends_with_a_process_that_is_killed_in_it(node, program):
    add_gpu(node, (0, 50))
    # This sender holds no lock, like a process that has died.
    program.write(10, wire.line(5, 10, wire.IN, b"train"))
    (phase,) = node.run(100).summary["phases"]
    assert 0 < phase["held_s"] <= 10


def test_idle_phases_take_their_time_from_the_causes_that_had_it(node, program, clock):
    add_gpu(node, (0, 0), (100, 25), (300, 0), (380, 100), (500, 0))
    on_host = [(0, QUIET), (100, LOADING), (300, WRITING), (380, QUIET)]
    for age_s, name in ((0.1, "load"), (100, "train"), (300, "save"), (380, "train"), (500, "tar")):
        program.mark(age_s, name)
    run = node.run(600, host=ScriptedHost(clock, on_host, 0.0002))
    true_s = {"phase:load": 100, "cpu": 150, "phase:save": 80, "phase:tar": 100}
    assert seconds_by_cause(run) == pytest.approx(true_s, abs=6)
    by_cause = run.summary["totals"]["unused_by_cause"]
    assert sum(by_cause.values()) == pytest.approx(run.summary["totals"]["unused_gpu_hours"])
    otherwise = {
        name: max(phase["idle_by_cause"], key=phase["idle_by_cause"].get, default=None)
        for name, phase in by_name(run.summary).items()
    }
    assert otherwise == {"load": "start", "train": None, "save": "io", "tar": "tail"}


def test_naming_its_phases_costs_a_job_none_of_its_advice(node, program):
    add_gpu(node, (0, 0), (1200, 95))
    program.mark(0.1, "load")
    program.mark(1200, "train")
    run = node.run(2000)
    unnamed = {**run.part, "phases": None}
    facts = JobFacts(start=BEGAN_AT, end=BEGAN_AT + 2000)
    assert rules(run.summary) == rules(summarize([unnamed], facts, SETTINGS, final=True).summary)
    assert rules(run.summary)


def test_only_the_long_pauses_of_a_busy_phase_are_put_down_to_it(node, program):
    add_gpu(node, (0, 100), (100, 0), (120, 100), (200, 0), (400, 100))
    program.mark(0.1, "train")
    by_cause = seconds_by_cause(node.run(500))
    assert by_cause == pytest.approx({"phase:train": 195, "unexplained": 25}, abs=5)


def test_a_stall_is_unused_time_of_its_phase_and_stays_a_stall(node, program):
    add_gpu(node, (0, 100), (200, 100, 2000, *SPINNING))
    program.mark(0.1, "train")
    run = node.run(800)
    assert run.summary["phases"][0]["unused_gpu_hours"] * HOUR == pytest.approx(600, abs=10)
    assert list(seconds_by_cause(run)) == ["stalled"]


def test_a_phase_that_comes_too_fast_is_sampled_and_says_so(node, program):
    add_gpu(node, (0, 50))
    process = program.process()
    for turn in range(1000):
        program.phase(process, "step", 1 + turn / 100, 1.005 + turn / 100)
        program.at(1.007 + turn / 100, process.add, b"steps", 1.0)
    program.at(12, process.flush)
    run = node.run(15)
    (phase,) = run.summary["phases"]
    assert f"leave out {1000 - phase['count']} turns" in run.summary["notes"][-1]
    assert run.summary["progress"]["steps"]["count"] == 1000


def test_the_sampler_keeps_only_so_many_names(node, program):
    add_gpu(node, (0, 50))
    for n in range(300):
        program.write(1 + n / 10, wire.line(n, 1 + n / 10, wire.MARK, b"epoch %d" % n))
        program.write(1 + n / 10, wire.line(n, 1 + n / 10, wire.ADD, b"counter%d" % n, b"1"))
    summary = node.run(40).summary
    assert (len(summary["phases"]), len(summary["progress"])) == (64, 16)
    assert sum("the others are not counted" in note for note in summary["notes"]) == 2


def test_a_flood_is_read_only_as_far_as_the_limit(node, program):
    add_gpu(node, (0, 50))
    for at_s in range(1, 30):
        program.write(at_s, wire.line(1, at_s, wire.ADD, b"n", b"1") * 5000)
    summary = node.run(30).summary
    assert summary["progress"]["n"]["count"] <= 1000 * (30 + 5)
    assert "more than 1000 times a second" in summary["notes"][0]


@pytest.mark.parametrize(
    "line",
    [
        os.urandom(3000).replace(b"\n", b""),
        b"gm2\t1\t1\tmark\tx",
        b"gm1\t-1\t1\tmark\tx",
        b"gm1\t1\tnan\tmark\tx",
        b"gm1\t1\t1\tmark\t" + b"x" * 65,
        b"gm1\t1\t1\tin" + b"\tx" * 9,
        b"gm1\t1\t1\tadd\tx\tinf",
        b"gm1\t1\t1\tadd\tx\t-1",
        b"gm1\t1\t1\tadd",
        b"gm1\t" + b"9" * 900 + b"\t1\tin\tx",
    ],
    ids=range(10),
)
def test_a_bad_line_costs_a_note_and_nothing_else(node, program, line):
    add_gpu(node, (0, 50))
    program.write(1, line + b"\n")
    program.mark(2, "good")
    summary = node.run(5).summary
    assert (list(by_name(summary)), summary["progress"]) == (["good"], None)
    assert "could not be read" in summary["notes"][0]


def test_a_forged_time_cannot_put_a_phase_outside_the_job(node, program):
    add_gpu(node, (0, 50))
    program.write(20, wire.line(1, -1e9, wire.MARK, b"early") + wire.line(1, 1e12, wire.MARK))
    (phase,) = node.run(40).summary["phases"]
    assert 0 < phase["held_s"] <= 5.1


def test_a_name_stays_text_in_every_report(node, program):
    add_gpu(node, (0, 0), (5, 90))
    program.write(0.1, wire.line(1, 0.1, wire.MARK, b"\x1b[2J<script>x\xff\r"))
    program.write(1, wire.line(1, 1, wire.ADD, b"<img src=x>\x07", b"3"))
    program.mark(5)
    run = node.run(10)
    assert run.summary["phases"][0]["name"] == "\\x1b[2J<script>x\ufffd\\r"
    for form in ("text", "markdown", "html", "csv", "json"):
        assert not {"\x1b", "\x07"} & set(run.report(form))
    assert not re.findall(".{40}(?:<script>x|<img src=x)", run.report("html"))


def test_a_sampler_that_outlived_its_job_has_its_phase_cut_at_the_end(node, program):
    add_gpu(node, (0, 40), (100, 100))
    program.mark(10, "train")
    part = {**node.run(300).part, "outlived_job": True}
    facts = JobFacts(start=BEGAN_AT, end=BEGAN_AT + 100)
    (phase,) = summarize([part], facts, SETTINGS, final=True).summary["phases"]
    assert (phase["held_s"], phase["util_mean_pct"]) == pytest.approx((90, 40), abs=0.5)


def test_phases_outlast_the_loss_of_the_parts(node, program):
    add_gpu(node, (0, 0), (20, 80))
    program.mark(0.1, "load")
    program.mark(20, "train")
    program.at(30, program.process().add, b"samples", 9.0)
    summary = node.run(60).summary
    parts = parts_from(json.loads(json.dumps(summary)))
    again = summarize(parts, JobFacts(start=BEGAN_AT, end=BEGAN_AT + 60), SETTINGS, final=True)
    for field in ("name", "held_s", "util_mean_pct", "energy_j", "progress"):
        assert [p[field] for p in again.summary["phases"]] == [p[field] for p in summary["phases"]]
    assert again.summary["progress"] == summary["progress"]


def test_the_csv_has_idle_time_in_phases_beside_the_other_causes(node, program):
    add_gpu(node, (0, 0), (20, 100), (30, 0))
    for age_s, name in ((0.001, "load"), (20, "train"), (30, "save")):
        program.mark(age_s, name)
    run = node.run(40)
    (row,) = csv.DictReader(render("csv", run.summary, [run.part], SETTINGS).splitlines())
    assert float(row["unused_phase_s"]) == pytest.approx(30, abs=0.5)
