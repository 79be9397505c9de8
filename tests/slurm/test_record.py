"""The token on the job's record, beside whatever else is there, by either way of writing it."""

import base64
import gzip
import importlib.util
import json
import re
import shlex
import shutil

import pytest

JOBSTATS = {"nodes": {"node1": {"gpu_utilization": {"0": 71.5}}}, "gpus": 1}


@pytest.fixture(params=["commands", "pyslurm"])
def way(request, cluster):
    if request.param == "commands":
        yield request.param
        return
    found = importlib.util.find_spec("pyslurm")
    if not found:
        pytest.skip("pyslurm is not installed")
    packages = cluster.run("echo /opt/gpu-metrics/lib/*/site-packages").strip()
    shutil.copytree(found.submodule_search_locations[0], cluster.path(f"{packages}/pyslurm"))
    try:
        if cluster.attempt("/opt/gpu-metrics/bin/python -c 'import pyslurm'").returncode:
            pytest.skip("pyslurm was built for another Python or Slurm")
        yield request.param
    finally:
        cluster.run(f"rm -r {packages}/pyslurm")


def comment_of(cluster, job):
    return cluster.run(f"sacct -nPX -j {job} -o AdminComment").removesuffix("\n")


def test_text_already_on_the_record_survives_byte_for_byte(cluster, way, accounting):
    is_api = way == "pyslurm"
    jobstats = "JS1:" + base64.b64encode(gzip.compress(json.dumps(JOBSTATS).encode())).decode()
    gets_token = {
        "billing code 7, gpu_h=1": True,
        "a;b  %s `c` $d | e=f ": True,
        "  indented": is_api,
        "Mixed Case": is_api or cluster.release >= (23, 2),
        'said "so"': is_api,
        "two\nlines": is_api,
        "café": is_api,
        "it's": False,
        "a\\b": False,
        jobstats: False,
        '{"project": "x"}': False,
        "gm1:gpus=99,util=1 after": True,
    }
    # What accounting makes of each text with no help from us.
    jobs = {
        text: cluster.submit("-p wide --gres=gpu:1 --hold", "gpu-await-sampler")
        for text in gets_token
    }
    controls = {text: cluster.submit("-p mixed -w cpu --hold", "true") for text in gets_token}
    for text, job in (*jobs.items(), *controls.items()):
        cluster.run(f"scontrol update job={job} AdminComment={shlex.quote(text)}")
    every = ",".join([*controls.values(), *jobs.values()])
    cluster.run(f"scontrol release {every}")
    cluster.settle(every)

    for text, job in jobs.items():
        before, after = comment_of(cluster, controls[text]), comment_of(cluster, job)
        if text.startswith("gm1:"):
            assert re.fullmatch(r"gm1:gpus=1,\S+ after", after)
        elif gets_token[text] or (before != text and "gm1:" in after):
            assert re.fullmatch(rf"{re.escape(before)} gm1:gpus=1,\S+", after)
        else:
            assert after == before
            assert f"job {job}: no token in AdminComment" in "".join(cluster.syslog())
    stored = comment_of(cluster, jobs[jobstats]).removeprefix("JS1:")
    assert json.loads(gzip.decompress(base64.b64decode(stored))) == JOBSTATS
    assert bool(accounting.written_jobs()) != is_api


def test_record_field_chooses_where_the_token_goes(cluster, way):
    for field, expected in (("SystemComment", r"\|gm1:\S+"), ("none", r"\|")):
        cluster.configure(record_field=field)
        job = cluster.finish("--gres=gpu:1", "true")
        assert re.fullmatch(expected, cluster.sacct(job, "AdminComment,SystemComment")[0])
        assert cluster.summary(job)["job"]["state"] == "COMPLETED"


def test_each_task_and_component_gets_its_own_token(cluster, way, accounting):
    array = cluster.finish(
        "-w node1 --gres=gpu:1 --array=1-3", "gpu-load 1 0 1 ${SLURM_ARRAY_TASK_ID}0000"
    )
    het = cluster.finish("-w node2 --gres=gpu:1 : -p wide --gres=gpu:3", "sleep 1")
    assert [cluster.token(f"{array}_{n}")["mem_peak"] for n in (1, 2, 3)] == ["12", "24", "37"]
    assert [cluster.token(f"{het}+{n}")["gpus"] for n in (0, 1)] == ["1", "3"]
    if way == "pyslurm":
        assert sorted(accounting.written_jobs()) == sorted([f"{array}_3", f"{het}+0"])
    assert cluster.syslog() == []


def test_the_commands_serve_where_pyslurm_is_of_another_release(cluster):
    module = cluster.run("echo /opt/gpu-metrics/lib/*/site-packages").strip() + "/pyslurm.py"
    cluster.path(module).write_text("import ctypes; ctypes.CDLL('libslurmfull-0.so')")
    try:
        job = cluster.finish("--gres=gpu:1", "true")
    finally:
        cluster.run(f"rm {module}")
    assert cluster.token(job)["gpus"] == "1"
    assert ["so sacctmgr is used" in line for line in cluster.syslog()] == [True]
