"""Where the log's lines go."""

import syslog

import pytest

from gpu_metrics.base import log
from gpu_metrics.collectors import api


@pytest.fixture(autouse=True)
def logged(monkeypatch, tmp_path):
    """What reaches syslog."""
    lines = []
    monkeypatch.setattr(syslog, "openlog", lambda *_: None)
    monkeypatch.setattr(syslog, "syslog", lambda *line: lines.append(line))
    monkeypatch.setattr(log, "RECENT_FILE", str(tmp_path / "warnings"))
    log.send_to_syslog()
    yield lines
    log.send_to_syslog()


def test_a_warning_reaches_syslog_and_doctor_as_one_line(logged):
    log.warn("100% of %s\nis lost")
    assert logged == [(syslog.LOG_WARNING, "100% of %s\\nis lost")]
    assert [message for _, message in log.recent_warnings()] == ["100% of %s\\nis lost"]


def test_only_warnings_are_diverted_and_only_to_the_last_listener(logged):
    first, second = [], []
    log.divert_to(first.append)
    log.divert_to(second.append)
    log.warn("a fault")
    log.inform("an event")
    assert first == []
    assert second == ["a fault"]
    assert logged == [(syslog.LOG_INFO, "an event")]
    assert log.recent_warnings() == []


def test_a_collectors_lines_go_the_same_way():
    heard = []
    log.divert_to(heard.append)
    api.log.error("job %d is left out", 7)
    assert heard == ["job 7 is left out"]
