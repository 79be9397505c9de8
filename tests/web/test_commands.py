"""`web`, `demo --web`, `install ondemand` and its `uninstall`, as they are typed."""

import http.cookiejar
import os
import re
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from werkzeug.test import Client

from gpu_metrics.web import ondemand
from tests.conftest import GPU_METRICS
from tests.live import stalling
from tests.live.tools import PATIENCE_S

APP = "var/www/ood/apps/sys/gpu-metrics"
WIDGET = "etc/ood/config/apps/dashboard/views/widgets/_gpu_metrics.html.erb"


@contextmanager
def serving(environ, *words, prefix=()):
    process = subprocess.Popen(
        [*prefix, GPU_METRICS, *words],
        env=environ,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    with process:
        try:
            printed = ""
            while "Ctrl-C" not in printed:
                line = process.stdout.readline()
                assert line, printed
                printed += line
            address, port, token = re.search(r"(http://\S+:(\d+))/\?token=(\S+)", printed).groups()
            cookies = urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
            opener = urllib.request.build_opener(cookies, urllib.request.ProxyHandler({}))

            def get(path):
                try:
                    answer = opener.open(address + path, timeout=90)
                except urllib.error.HTTPError as refusal:
                    answer = refusal
                with answer:
                    return answer.status, answer.read().decode()

            yield SimpleNamespace(
                process=process, printed=printed, port=int(port), token=token, get=get
            )
        finally:
            process.kill()


def test_web_serves_her_job_on_loopback_and_tells_its_token_once(stores, environ):
    stores.finished("slurm", "alpha", "7", name="my-training")
    with serving(environ, "web") as server:
        assert f"ssh -N -L {server.port}:127.0.0.1:{server.port} " in server.printed
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        listening = [row[1] for row in rows if row[3] == "0A" and f":{server.port:04X}" in row[1]]
        assert listening == [f"0100007F:{server.port:04X}"]
        assert server.get("/jobs/7")[0] == 403
        assert server.get(f"/?token={server.token}")[0] == 200
        assert "my-training" in server.get("/jobs/7")[1]
        for name in ("cmdline", "environ"):
            assert server.token not in Path(f"/proc/{server.process.pid}/{name}").read_text()
        server.process.terminate()
        assert (server.process.stdout.read(), server.process.wait(PATIENCE_S)) == ("", 0)


def test_a_port_in_use_is_one_line(gpu_metrics):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = gpu_metrics("web", "--port", taken.getsockname()[1])
    assert done.returncode == 1
    assert re.fullmatch(r"gpu-metrics: cannot listen on port \d+: .* in use; .*\n", done.stderr)


def test_web_answers_beside_clients_that_never_finish(stores, environ):
    stores.finished("slurm", "alpha", "7", name="my-training")
    with (
        serving(environ, "web", prefix=stalling.USUAL_FILE_LIMIT) as server,
        stalling.clients(server.port, stalling.UNFINISHED * 275) as clients,
    ):
        assert "my-training" in server.get(f"/jobs/7?token={server.token}")[1]
        assert all(map(stalling.is_waited_for, clients))


def test_a_broken_config_is_one_line(gpu_metrics, tmp_path):
    (tmp_path / "config.yaml").write_text("store: [\n")
    done = gpu_metrics("web")
    assert done.returncode == 1
    assert re.fullmatch(r"gpu-metrics: .*config\.yaml.*\n", done.stderr)


@pytest.mark.parametrize("words", ["web", "demo --web", "install ondemand --root image"])
def test_a_missing_extra_is_one_line(gpu_metrics, tmp_path, words):
    (tmp_path / "flask.py").write_text("raise ModuleNotFoundError(name='flask')")
    done = gpu_metrics(*words.split(), PYTHONPATH=str(tmp_path))
    assert done.returncode == 1
    assert re.fullmatch(r"gpu-metrics: flask is not installed; .*\[web\]'\n", done.stderr)
    assert not (tmp_path / "image").exists()


def test_under_the_portal_a_missing_extra_is_a_plain_page(monkeypatch):
    monkeypatch.delitem(sys.modules, "gpu_metrics.web.app")
    monkeypatch.setitem(sys.modules, "flask", None)
    answer = Client(ondemand.load_application()).get("/")
    assert (answer.status_code, "flask is not installed" in answer.text) == (503, True)


def test_the_demo_shows_simulated_jobs_alone_and_leaves_nothing(stores, environ, tmp_path):
    stores.finished("standalone", "host", "local-1", personal=True, name="a-real-job")
    for folder in ("bin", "temporary"):
        (tmp_path / folder).mkdir()
    for name in ("scontrol", "squeue", "sacct", "sacctmgr", "flux"):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n: >{tmp_path}/asked\n")
        (tmp_path / "bin" / name).chmod(0o755)
    before = set(tmp_path.rglob("*"))
    with serving(environ | {"TMPDIR": str(tmp_path / "temporary")}, "demo", "--web") as server:
        answers = [server.get("/"), server.get(f"/?token={server.token}")]
        listed = answers[1][1]
        warned = re.search(r'(?s)has warned.*?href="(/jobs/\d+)"', listed)[1]
        paths = [warned, "/fleet", "/nodes", "/compare?run=1001&run=1002", "/jobs/local-1"]
        answers += map(server.get, paths)
        server.process.send_signal(signal.SIGHUP)
        assert server.process.wait(PATIENCE_S) == 0
    assert [status for status, _ in answers] == [403, 200, 200, 200, 200, 200, 404]
    assert all('class="simulated"' in text for _, text in answers)
    assert "may cancel it in" in answers[2][1]
    assert "a-real-job" not in listed
    assert set(tmp_path.rglob("*")) == before


def files_under(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}


def test_the_app_is_staged_kept_and_removed(gpu_metrics, tmp_path):
    root, app = tmp_path / "image", tmp_path / "image" / APP
    assert "dashboard_layout" in gpu_metrics("install", "ondemand", "--root", root).stdout
    in_app = ("manifest.yml", "passenger_wsgi.py", "bin/python")
    assert files_under(root) == {WIDGET, *(f"{APP}/{name}" for name in in_app)}
    manifest = yaml.safe_load((app / "manifest.yml").read_text())
    assert manifest["category"] == "Jobs"
    assert "role" not in manifest
    assert all(path.stat().st_mode & 0o006 == 0o004 for path in root.rglob("*"))

    (app / "manifest.yml").write_text("name: Ours\ncategory: Reports\n")
    again = gpu_metrics("install", "ondemand", "--root", root).stdout
    assert (again.count("kept "), again.count("wrote ")) == (4, 0)

    assert gpu_metrics("uninstall", "--root", root).returncode == 0
    assert (files_under(root), app.exists()) == (set(), False)


def test_the_apps_interpreter_finds_the_scheduler_that_the_installer_found(gpu_metrics, tmp_path):
    folder = tmp_path / "slurm's bin"
    folder.mkdir()
    (folder / "scontrol").touch(0o755)
    conf = str(tmp_path / "slurm $conf")
    gpu_metrics("install", "ondemand", "--root", tmp_path, PATH=str(folder), SLURM_CONF=conf)
    found = "shutil.which('scontrol'), os.getenv('SLURM_CONF'), sys.prefix"
    command = [tmp_path / APP / "bin/python", "-c", f"import os, shutil, sys; print({found})"]
    printed = subprocess.check_output(command, env={"PATH": os.defpath}, text=True)
    assert printed == f"{folder}/scontrol {conf} {sys.prefix}\n"
