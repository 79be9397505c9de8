"""`gpu-metrics` without a subcommand, and `compare` on what it printed."""

import csv
import json
import signal
import socket
import subprocess
import time
from datetime import datetime

import pytest

from gpu_metrics import __version__
from tests.amd import sysfs
from tests.live.tools import LEAPING, PATIENCE_S, program

HOST = socket.gethostname()
SLURM = {"SLURM_JOB_ID": "77", "SLURMD_NODENAME": "n1", "SLURM_PROCID": "3"}
COLUMNS = (
    "orchestrator,node,job_id,task_rank,index,uuid,name,gpu_util_pct,mem_util_pct,mem_used_mib,"
    "mem_total_mib,temp_c,power_w,power_limit_w,pcie_tx_kbps,pcie_rx_kbps,nvlink_tx_mbps,"
    "nvlink_rx_mbps,is_mig_instance,parent_index,mig_profile,driver_version"
)


@pytest.fixture
def snapshot(gpu_metrics):
    return lambda *words, **more: json.loads(gpu_metrics("-format", "json", *words, **more).stdout)


def test_a_gpu_has_that_tools_fields_in_its_order_and_nvlink_is_a_rate(busy, start):
    began_s = time.time()
    document = json.loads(start("-format", "json", **LEAPING).communicate()[0])
    assert list(document) == ["environment", "driver_version", "collected_at", "devices", "schema"]
    taken = datetime.strptime(document["collected_at"], "%Y-%m-%dT%H:%M:%S.%f%z")
    assert began_s <= taken.timestamp() <= time.time()
    assert list(document["devices"][1].items()) == list(
        {
            "Index": 1,
            "UUID": busy.uuid(3),
            "Name": "NVIDIA A100-SXM4-80GB",
            "GPUUtilization": 50,
            "MemoryUtilization": 20,
            "MemoryUsedMiB": 4000,
            "MemoryTotalMiB": 81920,
            "TemperatureCelsius": 50,
            "PowerDrawWatts": pytest.approx(250, abs=1),
            "PowerLimitWatts": 400,
            "PCIeTxKBps": pytest.approx(500_000, rel=0.01),
            "PCIeRxKBps": pytest.approx(1_000_000, rel=0.01),
            # Half of the time, four links carry 10^6 KiB a second each.
            "NVLinkTxMBps": pytest.approx(2e6 / 1024, rel=0.01),
            "NVLinkRxMBps": pytest.approx(1e6 / 1024, rel=0.01),
            "IsMIGInstance": False,
            "ParentIndex": 0,
            "MigProfile": "",
        }.items()
    )


@pytest.mark.parametrize(
    ("words", "variables", "expected"),
    [
        ((), {}, {"orchestrator": "standalone", "node": HOST, "task_rank": 0}),
        (
            (),
            SLURM | {"SLURM_JOB_PARTITION": "gpu", "FLUX_JOB_ID": "f1"},
            {"orchestrator": "slurm", "node": "n1", "job_id": "77", "task_rank": 3}
            | {"partition": "gpu"},
        ),
        (
            ("-env=flux",),
            SLURM | {"FLUX_JOB_ID": "ƒ2", "FLUX_TASK_RANK": "1", "FLUX_URI": "local:///x"},
            {"orchestrator": "flux", "node": HOST, "job_id": "ƒ2", "task_rank": 1}
            | {"flux_uri": "local:///x"},
        ),
        (
            (),
            {
                "KUBERNETES_SERVICE_HOST": "",
                "NODE_NAME": "k",
                "POD_NAME": "p",
                "POD_NAMESPACE": "s",
            },
            {"orchestrator": "k8s", "node": "k", "task_rank": 0, "pod_name": "p", "namespace": "s"},
        ),
        (("--env", "kubernetes"), {}, {"orchestrator": "k8s", "node": HOST, "task_rank": 0}),
    ],
)
def test_each_environment_has_its_node(gpus, snapshot, words, variables, expected):
    assert list(snapshot(*words, **variables)["environment"].items()) == list(expected.items())


def test_it_shows_the_gpus_of_the_job(gpus, snapshot):
    def minors(*words, **variables):
        return [int(gpu["UUID"][-1]) for gpu in snapshot(*words, **variables)["devices"] or ()]

    uuids = f"{gpus.uuid(1)},{gpus.uuid(3)[:12]}"
    assert minors(**SLURM, CUDA_VISIBLE_DEVICES=uuids, SLURM_STEP_GPUS="0,2") == [3, 1]
    assert minors(**SLURM, SLURM_JOB_GPUS="1,2") == [3, 0]
    assert minors("--device", 3, **SLURM, CUDA_VISIBLE_DEVICES="0") == [1]
    assert minors("--device", -1, FLUX_JOB_ID="f1", CUDA_VISIBLE_DEVICES="2") == [0]
    assert snapshot(FLUX_JOB_ID="f1", CUDA_VISIBLE_DEVICES="-1")["devices"] is None
    assert minors("-env", "k8s", NVIDIA_VISIBLE_DEVICES=gpus.uuid(0)) == [0]
    assert minors(CUDA_VISIBLE_DEVICES="0") == [2, 3, 0, 1]


def test_slices_and_broken_gpus_have_nulls_and_never_zeros(busy, gpu_metrics):
    busy.set_traits(2, "lost")
    busy.set_traits(3, "mig")
    busy.set_traits(0, "mig", "hopper")
    busy.set_traits(1, "wild-gauges", "no-nvlink")
    done = gpu_metrics("--format=json")
    lost, old_slice, after_gap, new_slice, _, wild = json.loads(done.stdout)["devices"]
    assert done.stderr == "gpu-metrics: GPU 0: the GPU fell off the bus\n"
    assert {lost[key] for key in list(lost)[1:14]} == {None}
    assert (old_slice["GPUUtilization"], old_slice["PowerDrawWatts"]) == (None, None)
    assert [after_gap[key] for key in ("Index", "ParentIndex", "MigProfile")] == [2, 1, "3g.40gb"]
    assert new_slice["GPUUtilization"] == pytest.approx(20, abs=2)
    unknown = ("MemoryUsedMiB", "TemperatureCelsius", "PowerDrawWatts", "NVLinkTxMBps")
    assert [key for key in unknown if wild[key] is not None] == []

    done = gpu_metrics("-format", "csv", "-quiet=true")
    rows = list(csv.DictReader(done.stdout.splitlines()))
    assert (done.stderr, rows[0]["gpu_util_pct"], rows[0]["task_rank"]) == ("", "", "")
    assert [(row["is_mig_instance"], row["parent_index"]) for row in rows[4:]] == [
        *(("true", "2"), ("false", ""))
    ]
    assert gpu_metrics().stdout.splitlines()[6].split()[0] == "gpu1/inst2"
    done = gpu_metrics("--device", 0)
    assert (done.returncode, done.stdout, "collection failed" in done.stderr) == (1, "", True)


def test_the_key_to_the_table_is_a_remark_that_quiet_leaves_out(busy, gpu_metrics):
    done = gpu_metrics()
    assert ("nvidia-smi" in done.stderr, "nvidia-smi" in done.stdout) == (True, False)
    assert gpu_metrics("--quiet").stderr == ""


def test_the_table_and_the_dry_run(busy, gpu_metrics):
    banner, gap, heads, rule, row = gpu_metrics("--device", 1, **SLURM).stdout.splitlines()
    assert banner == (
        "Environment : slurm  |  Node: n1  |  Job: 77  |  Rank: 3  |  Driver: 580.95.05"
    )
    assert " ".join(heads.split()) == (
        "GPU Name Util% Mem% MemUsed MemTotal Temp Power PCIeTx PCIeRx NVLTx NVLRx"
    )
    assert (gap, [len(dashes) for dashes in rule.split()][:8]) == ("", [5, 22, 6, 6, 10, 10, 6, 6])
    assert row.split()[:8] == [
        "1",
        "NVIDIA",
        "A100-SXM4-80GB",
        "50%",
        "20%",
        "4000MiB",
        "81920MiB",
        "50°C",
    ]

    plan = gpu_metrics("-dry-run", "-interval", "1m30s", LD_LIBRARY_PATH="", **SLURM).stdout
    assert "Job / Rank    : 77 / 3\n" in plan
    assert "Interval      : 90s\n" in plan
    for word in ("version", "-version", "--version"):
        assert gpu_metrics(word).stdout == f"gpu-metrics {__version__}\n"


@pytest.mark.parametrize(("form", "number"), [("json", signal.SIGTERM), ("csv", signal.SIGINT)])
def test_with_an_interval_it_streams_until_a_signal(busy, start, form, number):
    process = start("--format", form, "--interval", "200ms", "--device", 1)
    lines = [process.stdout.readline() for _ in range(4)]
    process.send_signal(number)
    assert (process.wait(PATIENCE_S), process.stderr.read()) == (0, "")
    if form == "csv":
        assert [line.strip() == COLUMNS for line in lines] == [True, False, False, False]
        return
    query = [program("jq"), "-s", "map(.devices[].GPUUtilization) | add"]
    assert subprocess.check_output(query, input="".join(lines), text=True) == "200\n"


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        *(
            ((command,), 1, "nvml init failed: no NVIDIA")
            for command in ("-quiet", "top", "bridge")
        ),
        (("--format", "yaml"), 2, "'yaml' is not one of"),
        (("--env", "pbs"), 2, "'pbs' is not one of"),
        (("--interval", "soon"), 2, "give a duration"),
        (("--device", "first"), 2, "not a valid integer"),
        (("--format", "json", "top"), 2, "after it"),
        (("top", "--fields", "temp"), 2, "there is no field temp"),
        (("top", "--interval", "0"), 2, "above 0"),
        (("bridge", "--poll-interval", "1m"), 2, "2s or less"),
        (("exporter", "--port", "70000"), 2, "--port"),
    ],
)
def test_a_failure_is_one_line(gpus, gpu_metrics, words, status, cause):
    done = gpu_metrics(*words, NVML_STANDIN_DIR="/nowhere")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert cause in done.stderr


def test_amd_gpus_have_the_same_schema(amd, start):
    def devices(**variables):
        printed = start("--format=json", prefix=amd.entered(), **variables).communicate()[0]
        return json.loads(printed)["devices"]

    mi210, first, second = devices()
    assert mi210["GPUUtilization"] == 30
    assert (mi210["MemoryTotalMiB"], mi210["TemperatureCelsius"]) == (65536, sysfs.HOTSPOT_C)
    assert (mi210["PowerDrawWatts"], mi210["PCIeTxKBps"], mi210["NVLinkTxMBps"]) == (
        150,
        None,
        None,
    )
    assert (first["PowerDrawWatts"], first["NVLinkTxMBps"], second["PowerDrawWatts"]) == (
        160,
        0,
        None,
    )
    (own,) = devices(**SLURM, ROCR_VISIBLE_DEVICES="2")
    assert (own["UUID"], own["GPUUtilization"]) == (amd.gpus[2].uuid, 10)


def recorded(orchestrator, second, *utils_pct):
    """As the Go tool writes it."""
    gpus = [
        {
            "Index": n,
            "UUID": f"GPU-{n}",
            "Name": "A100",
            "GPUUtilization": pct,
            "MemoryUsedMiB": pct,
        }
        for n, pct in enumerate(utils_pct)
    ]
    return {
        "environment": {"orchestrator": orchestrator, "node": "n1", "task_rank": 0},
        "collected_at": f"2026-03-01T10:00:{second:02}.123456789Z",
        "devices": gpus or None,
    }


def test_compare_groups_recordings_by_environment_and_node(busy, gpu_metrics, tmp_path):
    indented = (recorded("slurm", 0, 10, 30), recorded("k8s", 0, 90), recorded("slurm", 5))
    (tmp_path / "a.json").write_text("\n".join(json.dumps(d, indent=2) for d in indented), "utf-16")
    last = json.dumps(recorded("slurm", 20, 80, None))
    (tmp_path / "b.jsonl").write_text(f"{last}\r\n{last[:70]}")
    (tmp_path / "ours.json").write_text(gpu_metrics("--format", "json").stdout)

    done = gpu_metrics("compare", "a.json", "b.jsonl", "ours.json", "--format", "json")
    fields = ("environment", "node", "samples", "held_s", "gpus", "util_mean_pct", "mem_peak_mib")
    assert [tuple(column[field] for field in fields) for column in json.loads(done.stdout)] == [
        ("slurm", "n1", 3, 20, 2, 40, 80),
        ("k8s", "n1", 1, 0, 1, 90, 90),
        ("standalone", HOST, 1, 0, 4, 35, 4000),
    ]
    assert done.stderr == "gpu-metrics: b.jsonl: the last snapshot is cut short, and is left out\n"
    assert ["Utilization", "20%", "90%"] in map(
        str.split, gpu_metrics("compare", "a.json").stdout.splitlines()
    )
    gpu_metrics("run", "--output", "job", "true")
    mixed = gpu_metrics("compare", "job", "ours.json", "--format", "csv").stdout.splitlines()
    assert [row["gpus"] for row in csv.DictReader(mixed)] == ["4", "4"]

    (tmp_path / "b.jsonl").write_text(f"{last}\n{last[:-1]},}}\n")
    assert "line 2: this is not JSON" in gpu_metrics("compare", "b.jsonl").stderr
    for line, cause in (("oops", "not JSON"), (last.replace("80", '"80"'), "not a snapshot")):
        (tmp_path / "b.jsonl").write_text(f"{last}\n{line}\n{last}\n")
        assert gpu_metrics("compare", "b.jsonl").stderr == (
            f"gpu-metrics: b.jsonl, line 2: this is {cause}\n"
        )
