"""What goes wrong in a server that runs for weeks, and what one request leaves for the next."""

import errno
import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpu_metrics.advice.rule_reader import site_rules
from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.query.cluster import choose_cluster
from gpu_metrics.schedulers import registry
from gpu_metrics.web import pages, turns
from gpu_metrics.web.app import create_app


def plain_page():
    return pages.page("web_frame.html.j2")


def route(client, view, path="/x"):
    client.application.get(path, endpoint=path)(view)


@pytest.fixture
def release():
    """What a hung call waits for."""
    event = threading.Event()
    before = set(threading.enumerate())
    yield event
    event.set()
    for thread in set(threading.enumerate()) - before:
        thread.join()


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (Failure("sacct failed: <b>down</b>"), 503, "sacct failed: &lt;b&gt;down"),
        (OSError(errno.ESTALE, "Stale file handle", "/store/x"), 503, "The store cannot be read"),
        (PermissionError(errno.EACCES, "Permission denied", "/a"), 503, "/a: Permission denied"),
        (KeyError("job"), 500, "a fault in gpu-metrics"),
    ],
)
def test_an_exception_is_a_plain_page(client, error, status, words):
    def fail():
        raise error

    route(client, fail)
    errors = io.StringIO()
    answer = client.get("/x?q=private", errors_stream=errors)
    assert answer.status_code == status
    assert words in answer.text
    assert "Traceback" not in answer.text
    assert errors.getvalue() == ("gpu-metrics: /x: KeyError: 'job'\n" if status == 500 else "")


def test_a_config_that_breaks_and_is_mended_needs_no_restart(stores, tmp_path):
    client, config = create_app().test_client(), tmp_path / "config.yaml"
    route(client, plain_page)
    good = config.read_text()
    config.write_text("store: [<b>\n")
    answer = client.get("/x")
    assert answer.status_code == 503
    assert "settings cannot be read" in answer.text
    assert str(config) in answer.text
    config.write_text(good)
    assert client.get("/x").status_code == 200


def test_a_wrong_readers_group_does_not_cost_a_user_her_pages(client, edit_settings, monkeypatch):
    monkeypatch.setattr("os.getuid", lambda: 4242)
    edit_settings(readers="no-such-group")
    route(client, plain_page)
    answer = client.get("/x")
    assert answer.status_code == 200
    assert ">Fleet<" not in answer.text


def test_while_the_store_is_gone_no_job_is_said_not_to_exist(client, stores):
    stores.finished("slurm", "alpha", "7")
    assert client.get("/jobs/8").status_code == 404
    stores.settings.store.rename(stores.settings.store.with_name("away"))
    answer = client.get("/jobs/7")
    assert answer.status_code == 503
    assert "is it mounted?" in answer.text


def test_an_empty_store_may_be_new_and_so_is_only_a_warning(client):
    answer = client.get("/jobs/7")
    assert answer.status_code == 404
    assert "it is new, or it is not mounted" in answer.text


def test_a_hung_store_is_named_holds_few_threads_and_may_come_back(client, monkeypatch, release):
    monkeypatch.setattr(turns, "doubt_about", lambda _: release.wait() and None)
    route(client, plain_page)
    real_in_time = turns.in_time

    def impatient(work, timeout_s, whom):
        is_hung = whom.startswith("the store") and not release.is_set()
        return real_in_time(work, 0.01 if is_hung else timeout_s, whom)

    monkeypatch.setattr(turns, "in_time", impatient)
    before = set(threading.enumerate())
    answers = [client.get("/x") for _ in range(2 * turns.MAX_STUCK_CALLS)]
    assert {answer.status_code for answer in answers} == {503}
    assert "did not answer" in answers[0].text
    stuck = set(threading.enumerate()) - before
    assert len(stuck) == turns.MAX_STUCK_CALLS
    release.set()
    for thread in stuck:
        thread.join()
    assert client.get("/x").status_code == 200


def test_a_view_that_hangs_holds_up_no_later_page(client, monkeypatch, release):
    route(client, release.wait, "/hung")
    route(client, plain_page)
    with monkeypatch.context() as patch:
        patch.setattr(turns, "PAGE_TIMEOUT_S", 0.01)
        answer = client.get("/hung")
    assert (answer.status_code, "took too long" in answer.text) == (503, True)
    assert client.get("/x").status_code == 200


def test_a_warning_is_on_each_page_that_meets_it_and_on_no_other(client):
    def warned():
        for _ in range(2):
            log.warn_once("<i>damaged</i>")
        return plain_page()

    route(client, warned, "/warned")
    route(client, plain_page)
    counts = [client.get(path).text.count("&lt;i&gt;damaged") for path in ["/warned", "/x"] * 2]
    assert counts == [1, 0, 1, 0]


def test_a_cluster_that_one_request_turns_to_is_not_anothers(client):
    def turn_away():
        choose_cluster("beta")
        time.sleep(0.02)
        return registry.chosen_cluster()

    route(client, turn_away, "/away")
    route(client, lambda: str(registry.chosen_cluster()))
    choose_cluster("alpha")
    with ThreadPoolExecutor(4) as pool:
        texts = pool.map(
            lambda path: client.application.test_client().get(path).text, ["/away", "/x"] * 4
        )
        assert list(texts) == ["beta", "alpha"] * 4


def test_an_edit_of_the_sites_rules_is_seen_by_the_next_page(client, edit_settings, tmp_path):
    edit_settings(file=tmp_path / "config.yaml")
    route(client, lambda: site_rules(pages.settings()) and plain_page())
    assert "built-in rules" not in client.get("/x").text
    (tmp_path / "advice.yaml").write_text("rules: [\n")
    assert "built-in rules" in client.get("/x").text


def test_a_wrong_method_is_told_the_right_ones(client):
    answer = client.delete("/")
    assert (answer.status_code, "GET" in answer.allow) == (405, True)
