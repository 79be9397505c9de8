"""The managers' pages, and the way from their rows down to jobs."""

import pytest

from gpu_metrics.query.indexing import update_index
from tests import scenes
from tests.scenes import HOUR, JULY_1, gpu
from tests.web.listing import links, titles, words

JULY = "since=2025-06-30&until=2025-07-10"
NOON = JULY_1 + 12 * HOUR


@pytest.fixture
def centre(stores, edit_settings):
    edit_settings(readers="everyone")
    for job_id, user, start, nodes, facts in (
        ("1", "ann", NOON, [[gpu((HOUR, 90), name="Big")]], {"account": "bio"}),
        ("2", "bob", NOON + 48 * HOUR, [[gpu((HOUR, 90), (HOUR, 0), name="Small")]] * 2, {}),
        ("3", "ann", NOON + 900 * HOUR, [[gpu((HOUR, 90), name="Big")]], {"account": "bio"}),
    ):
        job = {"id": job_id, "user": user, "partition": f"of-{user}"}
        uid = 61_000 + (user == "bob")
        scenes.store(stores.settings.store, *nodes, uid=uid, job=job, start=start, **facts)


def test_each_row_of_the_fleet_leads_to_its_jobs(client, centre):
    addresses = links(client.get(f"/fleet?{JULY}").text)
    for part, expected in {
        "user=ann": "1",
        "account=bio": "1",
        "account=-": "2",
        "partition=of-bob": "2",
        "model=Small": "2",
        "cause=tail": "2",
        "since=2025-07-03&until=2025-07-04": "2",
    }.items():
        (address,) = (each for each in addresses if part in each)
        assert titles(client.get(address)) == [expected], address
    (worst, _) = (each for each in addresses if each.startswith("/jobs/"))
    assert "bob" in client.get(worst).text


def test_a_node_leads_to_the_jobs_that_ran_on_it(client, centre):
    addresses = [each for each in links(client.get(f"/nodes?{JULY}").text) if "node=" in each]
    assert sorted(titles(client.get(each)) for each in addresses) == [["2"], ["2", "1"]]


def test_a_table_is_a_csv_file_of_the_same_period(client, centre):
    (address,) = (each for each in links(client.get(f"/fleet?{JULY}").text) if "users.csv" in each)
    lines = client.get(address).text.splitlines()
    assert [line.split(",")[:2] for line in lines] == [["user", "jobs"], ["bob", "1"], ["ann", "1"]]


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("/nodes", 200, "No GPU was measured in this period"),
        (f"/nodes?{JULY}&by=gpu", 200, "None of the 2 GPUs"),
        (f"/nodes?{JULY}&page=2", 404, "There is no such page"),
        ("/nodes?by=rack", 400, "one of node, gpu"),
        ("/fleet", 200, "ended in this period."),
        ("/fleet?since=2999-01-01", 400, "in the past"),
        ("/fleet/other.csv", 404, "No such page"),
    ],
)
def test_an_odd_request_is_explained(client, centre, path, status, said):
    page = client.get(path)
    assert page.status_code == status
    assert said in words(page.text)


def test_the_index_leads_to_the_same_jobs(client, stores, centre):
    pytest.importorskip("duckdb")
    addresses = [f"/?user=*&{JULY}&{each}" for each in ("node=n1", "account=-", "cause=tail")]
    assert update_index(stores.settings, "c") == 3
    assert [titles(client.get(address)) for address in addresses] == [["2"]] * 3
