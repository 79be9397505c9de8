"""A run's hours over its nodes and models, and over local time. The truths are worked by hand."""

import time

import pytest

from gpu_metrics.model.row import Booking, Run
from gpu_metrics.query.index import questions
from gpu_metrics.query.records import record_of
from gpu_metrics.query.rollup import Selection
from tests.index.site import BOB, EVERYTHING, gpu
from tests.query.rows import row


def grouped(site, keys, *fields, selection=EVERYTHING):
    def ask(survey):
        groups = survey.roll_up(keys, sort=keys[0]).groups
        return [tuple(group[field] for field in (*keys, *fields)) for group in groups]

    site.sweep()
    answer = site.answer(ask, selection)
    assert answer == site.plain_answer(ask, selection)
    return answer


def test_hours_go_to_each_node_and_model_and_to_the_node_that_sent_nothing(site, accounting):
    site.store("1", 0, [gpu(2, 100), gpu(2, 50)], [gpu(2, 0, "H100")], silent=1, gpu_count=7)
    accounting.book("1", 0, 2, gpus=7)
    site.store("2", 0, [gpu(1, 25)], uid=BOB)
    fields = ("jobs", "gpu_hours", "unmeasured_gpu_hours", "unused_gpu_hours", "util_mean_pct")
    assert grouped(site, ["node"], *fields) == [
        ("n0", 2, 5, 0, 1.75, 65),
        ("n1", 1, 2, 0, 2, 0),
        ("n2", 1, 8, 8, None, None),
    ]
    assert grouped(site, ["model", "user"], "jobs", "gpu_hours") == [
        ("A100", "user2001", 1, 4),
        ("A100", "user2002", 1, 1),
        ("H100", "user2001", 1, 2),
        (None, "user2001", 1, 8),
    ]
    only_h100 = Selection(models=["h100"])
    assert grouped(site, ["user"], "jobs", "gpu_hours", selection=only_h100) == [("user2001", 1, 2)]


def test_each_gpu_keeps_its_own_causes_and_energy(site):
    summary = site.store("1", 0, [gpu(1, 100)], [gpu(1, 0, mem_mib=0)])
    (_, busy, busy_j), (_, idle, idle_j) = grouped(site, ["node"], "unused_by_cause", "energy_j")
    assert (sum(busy.values()), idle["never_used"]) == (0, 1)
    assert [busy_j, idle_j] == [each["energy_j"] for each in summary["gpus"]]


def test_an_unmeasured_jobs_hours_go_evenly_to_its_nodes():
    booking = Booking(row("1", 0, 3).job(), 4, 12, nodes="n[1-2]")
    shares = record_of(Run(booking, None), with_shares=True)["shares"]
    assert [(each["node"], each["gpus"], each["gpu_hours"]) for each in shares] == [
        ("n1", 2, 6),
        ("n2", 2, 6),
    ]


@pytest.fixture
def in_nepal(monkeypatch):
    monkeypatch.setenv("TZ", "NPT-5:45")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def test_days_weeks_and_months_are_local(site, in_nepal):
    """Its July 1, a Tuesday, begins at -5.75 h."""
    for raw_id, end_hour in enumerate((-30, -5.76, -5.75), 1):
        site.store(str(raw_id), end_hour - 1)
    assert grouped(site, ["day", "week", "month"], "jobs") == [
        ("2025-06-29", "2025-06-23", "2025-06", 1),
        ("2025-06-30", "2025-06-30", "2025-06", 1),
        ("2025-07-01", "2025-06-30", "2025-07", 1),
    ]


def test_the_index_cuts_at_the_same_rows_for_every_order(site, accounting, monkeypatch):
    monkeypatch.setattr(questions, "_SPARE_ROWS", 0)
    site.settings = site.settings._replace(price_per_gpu_hour=2)
    site.store("9", 0, [gpu(3, 10)], account="b", name="z")
    site.store("10", 1, [gpu(1, 90, mem_mib=70_000)] * 2, uid=BOB, state="FAILED")
    accounting.book("11", 2, 3, account="a", array_id="100", display_id="100_1")
    site.sweep()

    def ask(survey):
        of_runs, of_groups = survey.runs().rows[0], survey.roll_up(["array"]).groups[0]
        return [
            *(survey.runs(f"-{field}", 1).rows for field in of_runs),
            *(survey.roll_up(["array"], 1, field).groups for field in of_groups),
        ]

    assert site.answer(ask) == site.plain_answer(ask)
