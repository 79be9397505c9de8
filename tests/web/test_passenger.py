"""The staged app under real Passenger, as two users of one store with real ACLs."""

import json
import os
import pwd
import re
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpu_metrics.base.files import to_json
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model.identity import RunKey
from gpu_metrics.store.archive import archive
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.notices import RunNotices
from gpu_metrics.store.open_runs import CHECKPOINT, OpenRun
from tests.scenes import gpu, run_of
from tests.web import portal
from tests.web.portal import HOST, PREFIX

# Accounts that every Debian has.
ANN, BEN = "daemon", "bin"
MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = [
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users"),
    pytest.mark.skipif(
        not (portal.MODULES / "mod_passenger.so").exists(), reason="Passenger is not installed"
    ),
]


def add_run(settings, user, raw_id, name, *, is_warned=False, **facts):
    """A quarter of one GPU, for the hour until now."""
    uid, store, now = pwd.getpwnam(user).pw_uid, settings.store_spec(), int(time.time())
    job = {"scheduler": "slurm", "cluster": "alpha", "id": raw_id, "uid": uid, "user": user}
    details = {"name": name, "start": now - 3600, "final": not is_warned} | facts
    parts, facts = run_of([gpu((3600, 25))], job=job, **details)
    if not is_warned:
        summary, parts = summarize(parts, facts, settings, final=True)
        archive(UserFolder(store, "alpha", uid), summary, parts, facts, "")
        return
    OpenRun.of(parts[0]["job"], store).put(parts[0]["node"], CHECKPOINT, to_json(parts[0]))
    notice = {"stage": "warned", "cause": "idle", "seen": "Its GPU was idle.", "issued_at": now}
    RunNotices(store, "alpha", RunKey.of_part(parts[0])).write(notice | {"cancel_at": now + 3600})


@pytest.fixture(scope="module")
def site():
    # Not under pytest's own folder, which is closed to other users.
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        folder.chmod(0o755)
        settings = Settings(store=folder / "store", state_dir=folder / "state")
        for made in (settings.store, folder / "documents"):
            made.mkdir()
        (folder / "config.yaml").write_text(f"store: {settings.store}\n")
        add_run(settings, ANN, "11", MARKUP)
        add_run(settings, ANN, "13", "component", display_id="12+1")
        add_run(settings, BEN, "21", "bens-model")
        add_run(settings, BEN, "22", "bens-session", is_warned=True)
        install = ["-I", "-m", "gpu_metrics", "install", "ondemand", "--root", folder / "root"]
        python = portal.installed_python(folder / "venv")
        subprocess.run([python, *install], env={"PATH": ""}, check=True, capture_output=True)
        app = folder / "root/var/www/ood/apps/sys/gpu-metrics"
        variables = {"GPU_METRICS_CONFIG": str(folder / "config.yaml")}
        ann, ben = (
            stack.enter_context(portal.users_server(user, app, folder, variables))
            for user in (ANN, BEN)
        )
        for user, server in ((ANN, ann), (BEN, ben)):
            assert server.get("/widget.json")[0] == 200, (folder / user / "log").read_text()
        yield SimpleNamespace(ann=ann, ben=ben, folder=folder)


def test_each_user_lists_her_own_jobs_alone(site):
    for server, ids in ((site.ann, {"11", "12+1"}), (site.ben, {"21", "22"})):
        status, text, _ = server.get("/")
        assert status == 200, text
        assert set(re.findall(f'href="{PREFIX}/jobs/([^"]+)"', text)) == ids


def test_it_is_the_stores_acl_that_keeps_them_apart(site):
    folder = site.folder / "store/alpha" / str(pwd.getpwnam(BEN).pw_uid)
    may_list = [
        subprocess.run(["ls", folder], user=user, group=user, capture_output=True).returncode == 0
        for user in (BEN, ANN)
    ]
    assert may_list == [True, False]


@pytest.mark.parametrize("path", ["/jobs/{}", "/downloads/json/{}", "/compare?run=11&run={}"])
@pytest.mark.parametrize("bens_job", ["21", "22"])
def test_anothers_job_looks_like_one_that_does_not_exist(site, path, bens_job):
    (status, text, _), (absent_status, absent, _) = (
        site.ann.get(path.format(job_id)) for job_id in (bens_job, "98765")
    )
    assert status == absent_status == 404
    assert text == absent.replace("98765", bens_job)


@pytest.mark.parametrize("path", ["/fleet", "/nodes", f"/?user={BEN}"])
def test_the_managers_pages_are_closed_to_a_plain_user(site, path):
    assert site.ann.get(path)[0] == 403


@pytest.mark.parametrize("path", ["", "/jobs/11", "/nowhere"])
def test_every_address_is_under_the_prefix(site, path):
    addresses = re.findall(r'(?:href|action|src)="(/[^"]*)"', site.ann.get(path)[1])
    assert addresses
    assert all(address.startswith(f"{PREFIX}/") for address in addresses)


def test_an_escaped_id_is_found(site):
    status, text, _ = site.ann.get("/downloads/json/12%2B1")
    assert (status, json.loads(text)["job"]["name"]) == (200, "component")


def test_a_name_that_is_not_the_portals_is_refused(site):
    assert site.ann.get("/", Host="example.com")[0] == 403


def test_a_form_is_taken_only_from_the_apps_own_page(site):
    secret = re.search(r'name="csrf" value="([^"]+)"', site.ben.get("/jobs/22")[1])[1]
    form = f"csrf={secret}&length=1h&reason=debugging".encode()
    ours = {"Origin": f"https://{HOST}", "Referer": f"https://{HOST}{PREFIX}/jobs/22"}
    # It reaches the view, which finds that this host has no policy to put off.
    assert site.ben.get("/keep/22", form, **ours)[0] == 409
    other_app = ours | {"Referer": f"https://{HOST}/pun/usr/{ANN}/app"}
    assert site.ben.get("/keep/22", form, **other_app)[0] == 403
    assert site.ann.get("/keep/22", form, **ours)[0] == 403


def test_the_widget_shows_her_hours_and_leads_to_her_job(site, browser):
    widget = site.folder / "root/etc/ood/config/apps/dashboard/views/widgets/_gpu_metrics.html.erb"
    environ = {"PATH": os.defpath, "RAILS_RELATIVE_URL_ROOT": "/pun/sys/dashboard"}
    html = subprocess.check_output(["erb", widget], env=environ, text=True)
    # The dashboard's own, as far as it concerns the widget.
    policy = "default-src 'self'; script-src 'self'; style-src 'self'; connect-src 'self'"
    meta = f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    (site.folder / "documents/dashboard.html").write_text(f"<!doctype html>{meta}{html}")
    page = browser.new_page()
    page.goto(f"{site.ben.address}/dashboard.html")
    assert "Job 22 has been warned" in page.inner_text(".alert")
    page.goto(f"{site.ann.address}/dashboard.html")
    page.get_by_text("held 2 GPU-hours and left 1.5 GPU-hours unused").wait_for()
    page.get_by_role("link", name="left the most").click()
    page.wait_for_url(f"{site.ann.address}{PREFIX}/jobs/*")
    assert "GPU report for job" in page.inner_text("h1")
