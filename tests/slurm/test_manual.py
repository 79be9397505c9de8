"""The manual's `sh` blocks, typed as they stand on real Slurm, each page in a folder of its own."""

import re
from functools import partial
from typing import NamedTuple

import pytest

from tests.cluster import CONFIG, STORE, Cluster
from tests.docs import places
from tests.docs.manual import page
from tests.docs.reader import Reader
from tests.slurm.site import Site

SITE_NAMES = {"/shared/gpu-metrics": STORE, "/images/gpu": "/tmp/node-image", "gpu-test": "gpu"}


class Setting(NamedTuple):
    """Where a page is followed. By default an administrator does so, on a GPU node."""

    user: str = "root"
    host: str = "node1"
    launcher: str = ""
    has_running_job: bool = False
    # Root's commands, for what the page takes for granted and for what it leaves behind.
    before: str = "true"
    after: str = "true"
    is_slow: bool = False


RESEARCHER = Setting("alice", "login")
# By the start of a page's name. The first that fits applies.
SETTINGS = {
    "docs/administrators/bpf-bridge.md": Setting(
        before="mount -t bpf bpf /sys/fs/bpf", after="umount /sys/fs/bpf"
    ),
    "docs/administrators/doctor.md": Setting(is_slow=True),
    "docs/administrators/from-jobstats.md": Setting(is_slow=True),
    "docs/administrators/mail.md": Setting(host="login", after="rm /etc/gpu-metrics/mail"),
    "docs/administrators/packs.md": Setting(after=f"rm {STORE}/testing/.unpacked"),
    "docs/administrators/policy.md": Setting(
        after="gpu-metrics uninstall policy; rm -f /etc/gpu-metrics/policy.yaml"
    ),
    "docs/administrators/slurm-set-ups.md": Setting(after="rm -r /tmp/node-image"),
    "docs/managers/fleet.md": Setting(host="login", is_slow=True),
    "docs/managers/unused-hours.md": RESEARCHER._replace(is_slow=True),
    "docs/managers/": Setting(host="login"),
    "docs/researchers/getting-a-report.md": RESEARCHER._replace(is_slow=True),
    "docs/researchers/keep.md": RESEARCHER._replace(has_running_job=True),
    "docs/researchers/live.md": RESEARCHER._replace(host="node1", is_slow=True),
    "docs/researchers/measuring-a-command.md": RESEARCHER._replace(host="node1"),
    "docs/researchers/phases.md": RESEARCHER._replace(launcher="srun --gres=gpu:1"),
    "docs/researchers/": RESEARCHER,
    "docs/reference/": RESEARCHER,
    "": Setting(),
}


def setting_of(name):
    return next(setting for start, setting in SETTINGS.items() if name.startswith(start))


def marked_if_slow(name):
    return pytest.param(name, marks=[pytest.mark.scales] if setting_of(name).is_slow else [])


def skip_unless_thorough(request):
    if not request.config.getoption("--thorough"):
        pytest.skip("it runs with --thorough")


@pytest.fixture(scope="module")
def example_jobs(installed_cluster):
    """Two ended jobs, which all pages share."""
    cluster = installed_cluster
    cluster.reset()
    # Other tests have written in the token's field, for which `doctor` would fail.
    cleared = "update testing_job_table set admin_comment = null"
    cluster.run(f"mariadb --no-defaults -e '{cleared}' slurm_acct_db")
    jobs = [cluster.submit("-w node1 --gres=gpu:2 -J train", f"gpu-load 2 {n}") for n in (40, 90)]
    cluster.settle(",".join(jobs))
    yield dict(zip(("1838", "1839"), jobs, strict=True))
    cluster.reset()


def reader_on(cluster, name, setting, jobs=()):
    attempt = partial(cluster.attempt, user=setting.user, host=setting.host)
    return Reader(attempt, name.replace("/", "-"), SITE_NAMES | dict(jobs), setting.launcher)


def settle_submitted(cluster, output):
    jobs = re.findall(r"Submitted batch job (\d+)", output)
    for job in jobs:
        cluster.settle(job)
        assert cluster.sacct(job, "State") == ["COMPLETED"]
    return jobs


@pytest.mark.parametrize("name", [marked_if_slow(n) for n in places.on_installed_cluster()])
def test_a_pages_commands_succeed(name, installed_cluster, example_jobs, request):
    cluster = installed_cluster
    setting = setting_of(name)
    if setting.is_slow:
        skip_unless_thorough(request)
    reader = reader_on(cluster, name, setting, example_jobs)
    with Site(cluster) as site:
        site.callback(cluster.wait_for_our_processes)
        site.do(setting.before, setting.after, setting.host)
        if setting.has_running_job:
            job = reader.names["1838"] = site.start(measured_s=0)
            site.callback(site.end, job)
        # A reader's job has ended before she asks for its report.
        for _, output in reader.follow(name):
            settle_submitted(cluster, output)


@pytest.fixture
def new_cluster(cluster_image, request):
    """It has the package, and nothing is set up."""
    skip_unless_thorough(request)
    with Cluster(image=cluster_image) as cluster:
        yield cluster


@pytest.mark.scales
def test_setting_up_on_slurm(new_cluster):
    reader = reader_on(new_cluster, places.SLURM_SET_UP, Setting())
    for block, _ in reader.follow(places.SLURM_SET_UP):
        if "install slurm" in block:
            # For the edits that the page asks for next.
            assert "wrote " not in new_cluster.install()


@pytest.mark.scales
def test_the_first_half_hour(new_cluster):
    name = places.FIRST_HALF_HOUR
    reader = reader_on(new_cluster, name, Setting())
    keys = next(text for language, text in page(name).code_blocks if language == "yaml")
    seen = ""
    for block, output in reader.follow(name):
        seen += output
        if "install slurm" in block:
            new_cluster.install()
            new_cluster.path(CONFIG).write_text(f"store: {STORE}\n{reader.with_real_names(keys)}")
        for job in settle_submitted(new_cluster, output):
            reader.names["1838"] = job
    assert "Poor. No GPU did any work." in seen
    assert f"{reader.names['1838']}|gm1:gpus=1," in seen
