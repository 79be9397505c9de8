"""What `retention` removes, and what it must not."""

import getpass
import json
import os
from pathlib import Path

import pytest

from gpu_metrics.config.reader import parse_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.sweep import apply_retention
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.open_runs import OpenRun
from tests.parts import START, part_of, totals_of
from tests.scenes import conclude

DAY_S = 86400


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setattr("time.time", lambda: START)
    return Settings(store=tmp_path, store_user=getpass.getuser(), retention_s=30 * DAY_S)


def keep_run(settings, job_id, began_days_ago, ended_days_ago, **facts):
    start, end = START - began_days_ago * DAY_S, START - ended_days_ago * DAY_S
    part = part_of("n1", [totals_of([(60, 50)])], 60)
    part |= {"started_at": start, "measured_from": start, "updated_at": end}
    part["job"]["id"] = job_id
    user = UserFolder(settings.store_spec(), "c", os.getuid())
    conclude(user, [part], JobFacts(submit=start, start=start, end=end, **facts), settings)
    return user


def test_only_runs_that_ended_before_the_limit_and_owe_nothing_go(settings):
    user = keep_run(settings, "1", 40, 31, display_id="9_1")
    keep_run(settings, "2", 40, 29)
    keep_run(settings, "3", 400, 399)
    keep_run(settings, "3", 2, 1)
    keep_run(settings, "4", 40, 39)
    OpenRun(user, "4", 0).prepare()
    keep_run(settings, "5", 40, 39)
    (newer,) = user.path.glob("5/*/summary.json")
    newer.write_text(json.dumps({"schema": 2}))

    assert apply_retention(settings._replace(retention_s=None), "c") == 0
    assert apply_retention(settings, "c") == 2
    assert sorted(os.listdir(user.path)) == ["2", "3", "4", "5", "open"]
    assert os.listdir(user.path / "3") == [f"0-{START - 2 * DAY_S}"]
    assert len(os.listdir(newer.parent)) == 3
    assert apply_retention(settings, "c") == 0


@pytest.mark.parametrize("text", ["90", "6m", "0", "12h", "1y", "-1d"])
def test_a_slip_in_the_unit_cannot_empty_the_store(text):
    settings = parse_settings(f"retention: {text}".encode(), Path("config.yaml"))
    assert settings.retention_s is None
    assert "retention must be none, or a day or more" in settings.faults[0]


def test_a_merge_that_was_killed_between_its_two_files_can_be_repeated(settings):
    user, facts = UserFolder(settings.store_spec(), "c", os.getuid()), JobFacts(submit=START)
    first, late = (part_of(node, [totals_of([(60, 50)])], 60, "n[1-2]") for node in ("n1", "n2"))
    conclude(user, [first], facts, settings)
    (file,) = user.path.glob("7/*/summary.json")
    earlier = file.read_bytes()
    conclude(user, [late], facts, settings)
    file.write_bytes(earlier)
    assert conclude(user, [late], facts, settings).summary["nodes"]["reported"] == 2
