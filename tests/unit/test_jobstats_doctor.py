"""What `doctor` says of `record_format: jobstats`, by the site's recent records."""

import pytest

from gpu_metrics.admin.doctor.result import passed
from gpu_metrics.admin.doctor.slurm import record_checks
from gpu_metrics.config.settings import Settings
from tests.js1 import node, packed, record
from tests.query.rows import row

THEIRS = record(n0=node({"0": 50}))


@pytest.fixture
def statuses(monkeypatch):
    def by_check(text="", *, keeps_capitals=True, has_pyslurm=False, field="AdminComment"):
        recent = row("7", 0, 1)._replace(comments={"AdminComment": text, "SystemComment": ""})
        pyslurm = [passed("pyslurm", "it writes")] * has_pyslurm
        monkeypatch.setattr(record_checks, "ask_accounting", lambda *_, **__: [recent])
        monkeypatch.setattr(record_checks, "sacctmgr_keeps_capitals", lambda: keeps_capitals)
        monkeypatch.setattr(record_checks, "_check_pyslurm", lambda: pyslurm)
        settings = Settings(record_format="jobstats", record_field=field)
        return {each.check: each.status for each in record_checks.check_record(None, settings)}

    return by_check


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (packed(THEIRS | {"gm1": {"gpus": 1}}), "ok"),
        (packed(THEIRS), "note"),
        ("gm1:gpus=1", "note"),
        ("billing 7", "fail"),
    ],
    ids=["ours", "jobstats still writes", "a token", "other text"],
)
def test_what_else_is_in_the_field(statuses, text, status):
    assert statuses(text) == {"slurmdbd": "ok", "jobstats": status}


@pytest.mark.parametrize(("has_pyslurm", "status"), [(False, "fail"), (True, "note")])
def test_an_old_slurm_needs_pyslurm(statuses, has_pyslurm, status):
    assert statuses(keeps_capitals=False, has_pyslurm=has_pyslurm)["capitals"] == status


def test_the_tokens_own_field_is_checked_too(statuses):
    assert statuses(field="SystemComment")["record"] == "ok"


def test_no_field_means_no_record(statuses):
    assert statuses(field=None)["jobstats"] == "note"
