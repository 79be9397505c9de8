"""The sinks, the loop around them, and other packages' collectors and sinks."""

import dataclasses
import json
import re
import socket
import time

import pytest

from gpu_metrics.collectors.api import Payload
from gpu_metrics.collectors.builtin.queue import NodeData, QueuedJob
from gpu_metrics.collectors.sinks.lines import FileSink
from tests.cluster import REPOSITORY, wait_until
from tests.collectors.receiver import Receiver
from tests.live.tools import PATIENCE_S

THREE = "JobID|JobName\n1|a\n2|b\n3|c\n"
MONITOR = ("collect", "nvml_monitor", "--log-level=WARNING")


def test_the_file_sink_appends_whole_lines(publish, tmp_path):
    out = tmp_path / "new/007"
    options = ("--sink=file", "-o", "file_path=new/007")
    publish(THREE, *options)
    with out.open("a") as file:
        file.write('{"half')
    publish(THREE, *options, "--log-folder=logs", "--log-level=INFO")
    lines = out.read_text().splitlines()
    assert lines.pop(3) == '{"half'
    assert [json.loads(line)["sacct"]["JobID"] for line in lines] == [*"123123"]
    assert (tmp_path / "logs/sacct_publish.log").read_text().endswith(" INFO records sent: 3\n")
    assert (len(publish(THREE, *options, "-n").rows), len(out.read_text().splitlines())) == (3, 7)


def test_a_full_disk_is_retried_with_backoff_and_leaves_no_half_line(publish, start, tmp_path):
    done = publish(THREE, "--sink=file", "-o", "file_path=/dev/full")
    cause = "gpu-metrics: the sink failed: /dev/full: No space left on device"
    assert (done.returncode, done.stderr.splitlines()) == (
        1,
        [f"{cause}; trying again in 0.05 s", f"{cause}; trying again in 0.1 s", cause],
    )
    words = "collect sacct_publish in.txt --cluster=c --retries=0 --chunk-size=150 --sink=file"
    process = start(*words.split(), "-ofile_path=out", prefix=("prlimit", "--fsize=300"))
    assert process.wait(PATIENCE_S) == 1
    assert [json.loads(line)["cluster"] for line in (tmp_path / "out").open()] == ["c", "c"]


def test_otel_gets_every_attribute_once_although_it_first_refuses(publish):
    heads = ["JobID", *(f"Column{n}" for n in range(200))]
    text = "".join("|".join(cells) + "\n" for cells in (heads, ["1"] * 201, ["2"] * 201))
    began_s = int(time.time())
    with Receiver(200, 500) as receiver:
        options = (*receiver.options, "-o", "log_resource_attributes.site.floor=3")
        done = publish(text, *options, "--chunk-size=1k")
    assert (done.returncode, "500" in done.stderr) == (0, True)
    assert [entry["sacct.Column199"] for entry in receiver.logs] == ["1", "2"]
    assert began_s <= receiver.logs[0]["time"] <= time.time()
    assert receiver.resources["logs"].items() >= {
        ("site.floor", 3),
        ("service.name", "gpu-metrics"),
    }


def test_otel_that_stays_down_fails_the_pass_with_the_cause(publish):
    with Receiver(401, 401, 401) as receiver:
        done = publish(THREE, *receiver.options)
        assert publish(THREE, *receiver.options, OTEL_SDK_DISABLED="true").returncode == 1
    assert (done.returncode, done.stderr.count("401"), receiver.logs) == (1, 3, [])
    done = publish(THREE, *receiver.options, "-o", "otel_timeout=1", "--retries=0")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert receiver.options[2].partition("=")[2] in done.stderr


def test_nvml_monitor_keeps_gpus_apart_and_counts_the_idle_ones(busy, gpu_metrics):
    busy.set_load(0, 0, start=time.time() - 30)
    busy.set_traits(1, "lost")
    with Receiver() as receiver:
        done = gpu_metrics(*MONITOR, "--once", "--push-interval=0", *receiver.options)
    assert (done.returncode, done.stderr) == (0, "gpu-metrics: GPU 3: the GPU fell off the bus\n")
    host = {"hostname": socket.gethostname()}
    assert receiver.gauges["gpu_util"] == [
        (host | {"gpu_index": index, "gpu_uuid": busy.uuid(minor)}, pct)
        for index, (minor, pct) in enumerate([(2, 40), (3, 50), (0, 0)])
    ]
    assert [receiver.gauges[f"{kind}_gpu_util"] for kind in ("min", "avg", "max")] == [
        *([(host, 0)], [(host, 30)], [(host, 50)])
    ]
    assert 0 < receiver.gauges["ram_util"][0][1] < 1
    names = "gpu_id job_id mem_used_percent power_used_percent retired_pages_count_single_bit"
    assert [receiver.logs[1][name] for name in names.split()] == [1, -1, 4, 62, 2]
    assert "gpu_util" not in receiver.logs[3]


def test_nvml_monitor_sends_the_highest_reading_so_far_on_term(gpus, start):
    gpus.set_traits(1, "lost")
    process = start(
        *MONITOR, "--collect-interval=100ms", "--push-interval=1h", NVML_STANDIN_TRACE="1"
    )
    assert "GPU 3" in process.stderr.readline()

    def readings():
        return gpus.calls("nvmlDeviceGetUtilizationRates", 2)

    for util_pct, age_s in ((80, 60), (0, 30)):
        gpus.set_load(2, util_pct, 0.001, start=time.time() - age_s)
        # The first of these may have begun before the load did, and the last not have ended.
        enough = readings() + 3
        wait_until(lambda enough=enough: readings() >= enough, "readings")
    process.terminate()
    records = [json.loads(line) for line in process.communicate(timeout=PATIENCE_S)[0].splitlines()]
    assert (process.returncode, len(records), records[0]["gpu_util"]) == (0, 9, 80)


def test_nvml_monitor_on_amd_and_without_a_driver(amd, start, gpu_metrics):
    printed = start(*MONITOR, "--once", "--push-interval=0", prefix=amd.entered()).communicate()[0]
    assert json.loads(printed.splitlines()[0])["power_draw"] == 150_000
    done = gpu_metrics(*MONITOR)
    assert (done.returncode, done.stderr.count("\n"), "no NVIDIA" in done.stderr) == (1, 1, True)


def test_a_loop_outlives_failed_passes_and_once_does_not(start, gpu_metrics):
    words = ("collect", "scontrol", "--retries=1", "--retry-wait=0", "--interval=100ms")
    cause = "gpu-metrics: cannot run scontrol: No such file or directory"
    done = gpu_metrics(*words, "--once", PATH="/nowhere")
    assert (done.returncode, done.stdout, done.stderr.splitlines()[1:]) == (1, "", [cause])
    process = start(*words, PATH="/nowhere")
    assert [process.stderr.readline().strip() == cause for _ in range(6)] == [False, True] * 3


def test_the_manuals_collector_and_sink_work_through_entry_points(gpu_metrics, tmp_path):
    manual = (REPOSITORY / "docs/administrators/collectors.md").read_text()
    (tmp_path / "ours.py").write_text(re.search(r"(?s)```python\n(.*?)```", manual)[1])
    points = re.search(r"(?s)```toml\n(.*?)```", manual)[1]
    (tmp_path / "ours-1.dist-info").mkdir()
    (tmp_path / "ours-1.dist-info/METADATA").write_text("Name: ours\nVersion: 1\n")
    (tmp_path / "ours-1.dist-info/entry_points.txt").write_text(
        re.sub(r'project.entry-points.|"', "", points).replace("\n\n", "\nbroken = gone:x\n")
    )
    (tmp_path / "gcm.toml").write_text(
        '[gcm.scratch]\nsink = "pairs"\nsink_opts = ["separator=;"]\nonce = true\ninterval = 5\n'
    )

    def collect(*words):
        return gpu_metrics("collect", *words, PYTHONPATH=str(tmp_path))

    printed = collect("--config=gcm.toml", "scratch", "--cluster=c").stdout
    assert re.fullmatch(r"cluster=c;free_bytes=\d+\n", printed)
    assert "Free space for temporary files." in collect("--help").stdout
    assert "broken cannot be loaded" in collect("broken", "--once").stderr


@pytest.mark.parametrize(
    ("kind", "name"), [(QueuedJob, "jobs"), (NodeData, "nodes"), (Payload, "rest")]
)
def test_the_file_sink_keeps_jobs_and_nodes_apart(tmp_path, kind, name):
    sink = FileSink(*(str(tmp_path / name) for name in ("rest", "jobs", "nodes")))
    sink.write([kind(**{field.name: None for field in dataclasses.fields(kind)})])
    assert [file.name for file in tmp_path.iterdir()] == [name]
