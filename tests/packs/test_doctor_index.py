import pytest

from gpu_metrics.admin.doctor.site_checks import check_store
from gpu_metrics.query.index import engine
from gpu_metrics.store.index_files import IndexFolder


@pytest.mark.parametrize(
    ("has_index", "has_duckdb", "has_gpus", "is_noted"),
    [
        (True, False, False, True),
        (False, False, False, False),
        (True, True, False, False),
        (True, False, True, False),
    ],
)
def test_doctor_notes_an_index_that_this_host_cannot_use(
    shelf, monkeypatch, has_index, has_duckdb, has_gpus, is_noted
):
    shelf.add("1", 1)
    if has_index:
        IndexFolder(shelf.settings.store_spec(), shelf.user.cluster).prepare()
    monkeypatch.setattr(engine, "is_installed", lambda: has_duckdb)
    results = check_store(shelf.settings, has_gpus=has_gpus)
    assert [each.status for each in results if each.check == "index"] == ["note"] * is_noted
