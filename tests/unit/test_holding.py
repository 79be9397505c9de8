"""What a job held, when that changed while it ran."""

import pytest

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model.merge import merge
from gpu_metrics.model.row import Booking, Run, row_of
from gpu_metrics.model.token import format_token, parse_token, summary_from_token
from tests.scenes import HOUR, JULY_1, gpu, outcome_of, run_of

STAYS, LEAVES = gpu((HOUR, 80)), gpu((600, 40))
# From 600 s on, the GPU is the next job's.
RUNS_ON = gpu((600, 40), (3000, 100))
GPU_HOURS = 2 + 2 / 6


def shrunk(first_count=4, last_count=2):
    sizes = [(0, 600, "n[0-1]", first_count), (600, HOUR, "n0", last_count)]
    return [
        {"start": JULY_1 + start, "end": JULY_1 + end, "suspended_s": 0}
        | {"nodes": nodes, "gpu_count": count}
        for start, end, nodes, count in sizes
    ]


@pytest.mark.parametrize(("late_s", "is_noted"), [(4, False), (30, False), (60, True)])
def test_gpus_that_are_released_long_after_the_jobs_end_are_noted(late_s, is_noted):
    parts, facts = run_of([STAYS])
    summary = merge(parts, facts._replace(end=facts.end - late_s), final=True)
    assert summary["totals"]["gpu_hours"] == 1
    assert any(f"released {late_s} s after" in note for note in summary["notes"]) == is_noted


def summary_of(leaving, settings=Settings(), **facts):  # noqa: B008
    parts, facts = run_of([STAYS] * 2, [leaving] * 2, **facts)
    parts[1] |= {"updated_at": JULY_1 + leaving[1], "final": leaving is LEAVES}
    return summarize(parts, facts, settings, final=True).summary


@pytest.mark.parametrize(
    "facts",
    [
        {"stretches": shrunk()},
        {"stretches": shrunk(None, None)},
        {"stretches": [stretch | {"nodes": "n0", "gpu_count": 2} for stretch in shrunk()]},
        {"nodes": "n0", "gpu_count": 2},
    ],
    ids=[
        "by accounting",
        "which does not count GPUs",
        "which heard of the start only after the resize",
        "by the controller alone",
    ],
)
def test_a_node_counts_until_it_left(facts):
    parts, known = run_of([STAYS] * 2, [LEAVES] * 2)
    parts[1]["updated_at"] = JULY_1 + 600
    summary = summarize(parts, known._replace(**facts), Settings(), final=True).summary
    assert [each["held_s"] for each in summary["gpus"]] == [HOUR, HOUR, 600, 600]
    totals = summary["totals"]
    assert (totals["gpus"], totals["coverage_pct"], summary["nodes"]["left"]) == (4, 100, ["n1"])
    assert totals["gpu_hours"] == pytest.approx(GPU_HOURS)


def test_the_cost_follows():
    summary = summary_of(LEAVES, Settings(price_per_gpu_hour=3), stretches=shrunk())
    assert summary["footprint"]["cost"] == pytest.approx(7)


def test_the_next_jobs_load_is_cut_off():
    summary = summary_of(RUNS_ON, stretches=shrunk())
    assert [each["util_mean_pct"] for each in summary["gpus"]] == [80, 80, 40, 40]
    assert summary["totals"]["gpu_hours"] == pytest.approx(GPU_HOURS)


@pytest.mark.parametrize("counts", [(4, 2), (None, None)])
def test_a_silent_node_counts_until_it_left(counts):
    summary = outcome_of([STAYS] * 2, silent=1, stretches=shrunk(*counts), gpu_count=2).summary
    assert summary["totals"]["gpu_hours"] == pytest.approx(GPU_HOURS)
    assert summary["nodes"]["missing"] == ["n1"]


def test_the_job_is_judged_on_the_gpus_that_it_kept():
    summary = summary_of(LEAVES, stretches=shrunk())
    assert (summary["advice"], summary["advice_basis"]) == ([], "all")


def test_a_row_has_the_summarys_hours_where_the_scheduler_tells_only_the_last_size():
    summary = summary_of(LEAVES, stretches=shrunk())
    row = row_of(Run(Booking(summary["job"], 2, 2.0), summary))
    assert (row["gpus"], row["gpu_hours"]) == (4, pytest.approx(GPU_HOURS))


def test_the_tokens_of_a_jobs_rows_add_up_to_the_job():
    summary = summary_of(LEAVES, stretches=shrunk())
    pairs = parse_token(format_token(summary, rows=2))
    assert 2 * pairs["gpu_h"] == pytest.approx(GPU_HOURS, rel=0.001)
    read_back = summary_from_token(pairs, summary["job"])["totals"]
    for field in ("gpu_hours", "energy_j"):
        assert read_back[field] == pytest.approx(summary["totals"][field], rel=0.001)


def test_time_suspended_is_neither_held_nor_idle():
    paused = gpu((1200, 90), (1200, 0), (1200, 90))
    totals = outcome_of([paused], suspended_s=1200).summary["totals"]
    assert totals["gpu_hours"] == totals["measured_gpu_hours"] == pytest.approx(2 / 3)
    assert (totals["idle_gpu_hours"], totals["util_mean_pct"]) == (0, 90)


def test_a_fine_clock_that_happens_to_start_on_a_whole_second_is_still_believed():
    (part,), facts = run_of([gpu((0.1, 50))])
    summary = merge([part], facts._replace(end=facts.start + 0.875), final=True)
    assert summary["job"]["held_s"] == 0.875
