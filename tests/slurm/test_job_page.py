"""A running job's page on real Slurm. Each request gets a new process, as Passenger may give it."""

import importlib.util
import json
import shlex
import shutil
import time

import pytest

from tests.cluster import STORE, wait_until
from tests.slurm.site import SlurmCalls
from tests.web.job_scenes import form_of, words_of

POLICY_FILE = "/etc/gpu-metrics/policy.yaml"
POLICY = "enforce: true\nstart_grace: 0\nwarn_after: 1s\ncancel_after: 1h\nmax_keep: 3h\n"
LIBRARIES = "/srv/flask"
REQUEST = """
import json, sys
from werkzeug.test import Client
from gpu_metrics.web.ondemand import load_application
address, fields = json.loads(sys.argv[1])
answer = Client(load_application()).open(
    address, method="POST" if fields else "GET", data=fields, follow_redirects=True
)
print(json.dumps([answer.status_code, answer.text]))
"""


@pytest.fixture
def ask(cluster):
    """The cluster's installation has no `web` extra, so it borrows these tests' Flask."""
    for name in ("flask", "werkzeug", "itsdangerous", "blinker"):
        (source,) = importlib.util.find_spec(name).submodule_search_locations
        shutil.copytree(source, cluster.path(LIBRARIES) / name)
    cluster.run(f"chmod -R a+rX {LIBRARIES}")
    cluster.path(POLICY_FILE).write_text(POLICY)

    def request(address, fields=None, user="alice"):
        command = ["/opt/gpu-metrics/bin/python", "-c", REQUEST, json.dumps([address, fields])]
        variables = f"PYTHONPATH={LIBRARIES} SECRET_KEY_BASE=of-{user}"
        return json.loads(cluster.run(f"{variables} {shlex.join(command)}", user))

    yield request
    cluster.run(f"rm -r {POLICY_FILE} {LIBRARIES}")


def test_a_page_follows_its_job_without_asking_slurm_and_its_button_keeps_it(cluster, ask):
    cluster.configure(interval="1s")
    job = cluster.submit("-p wide -w wide1 --gres=gpu:1 -J '<i>idle'", "sleep 999")

    def has_idled():
        """The store gets the node's newest figures now, and not in 45 s."""
        on_node = cluster.path("/run/gpu-metrics/node/runs", "wide1").glob(
            f"{job}.*/checkpoint.json"
        )
        in_store = cluster.path(STORE).glob(f"*/*/open/{job}.0/*.checkpoint")
        for source, copy in zip(on_node, in_store, strict=False):
            copy.write_bytes(content := source.read_bytes())
            return any(end - start > 8 for start, end in json.loads(content)["idle"]["spells_s"])
        return False

    wait_until(lambda: list(cluster.path(STORE).glob(f"*/*/open/{job}.0/*.checkpoint")), "figures")
    with SlurmCalls(cluster) as calls:
        _, opened = ask(f"/jobs/{job}")
        assert calls.of_ours()[0] > 0
    status, of_bob = ask(f"/jobs/{job}", user="bob")
    assert (status, "There is no job" in of_bob, "alice" in of_bob) == (404, True, False)
    wait_until(has_idled, "the idle time")
    cluster.run("gpu-metrics policy run --scheduler slurm")

    with SlurmCalls(cluster) as calls:
        _, warned = ask(*form_of(opened, "updating"))
        assert calls.of_ours() == (0, 0)
    assert all(text in words_of(warned) for text in ("<i>idle", "RUNNING", "may cancel it in"))

    address, fields = form_of(warned, "keep")
    _, kept = ask(address, fields | {"length": "7200s", "reason": "loading"})
    length, since, reason = cluster.run(f"squeue -h -j {job} -o %k").strip().split(",")
    assert (length, reason) == ("gpu-metrics-keep=7200s", "reason=loading")
    until = time.gmtime(int(since.removeprefix("since=")) + 7200)
    assert time.strftime("kept until %Y-%m-%d %H:%M UTC", until) in words_of(kept)

    cluster.run(f"scancel {job}")
    wait_until(lambda: "gm1:" in "".join(cluster.sacct(job, "AdminComment")), "its token")
    cluster.wait_for_our_processes()
    with SlurmCalls(cluster) as calls:
        _, ended = ask(*form_of(kept, "updating"))
        assert calls.of_ours() == (0, 0)
    assert ("CANCELLED" in words_of(ended), 'id="updating"' in ended) == (True, False)
