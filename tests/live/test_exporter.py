"""`exporter`, read by a real Prometheus and by its client's parser."""

import gzip
import json
import socket
import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpu_metrics.base.errors import Failure
from gpu_metrics.live.exporter.config import parse
from tests.amd import sysfs
from tests.cluster import REPOSITORY, wait_until
from tests.live import kubelet, stalling
from tests.live.tools import PATIENCE_S, fetch, free_port, program


class Scrape:
    def __init__(self, port):
        families = text_string_to_metric_families(fetch(port, "/metrics"))
        self.samples = [sample for family in families for sample in family.samples]

    def of(self, name, **labels):
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def values(self, name, **labels):
        return [sample.value for sample in self.of(name, **labels)]


@pytest.fixture
def exporter(start, tmp_path):
    def started(*words, config=None, **options):
        port = free_port()
        if config is not None:
            (tmp_path / "config.json").write_text(json.dumps({"ServerPort": port, **config}))
        words += ("--port", port) if config is None else ("--config", "config.json")
        process = start("exporter", "--kubelet-socket", "kubelet.sock", *words, **options)
        process.said = []
        while "serving" not in (line := process.stderr.readline()):
            assert line, process.said
            process.said.append(line)
        process.port = port
        return process

    return started


def test_prometheus_scrapes_it_and_answers_every_query_of_the_dashboard(
    busy, exporter, start, tmp_path
):
    busy.set_load(1, 0, start=time.time() - 30)
    busy.set_traits(0, "mig", "hopper")
    pods = {"idler": ("nvidia.com/gpu", [busy.uuid(1)])}
    with kubelet.serving(tmp_path / "kubelet.sock", pods):
        ours, dcgm, port = exporter().port, exporter("--names", "dcgm").port, free_port()
        targets = [{"targets": [f"127.0.0.1:{ours}", f"127.0.0.1:{dcgm}"]}]
        job = {"job_name": "gpus", "scrape_interval": "2s", "static_configs": targets}
        (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        options = (f"--web.listen-address=127.0.0.1:{port}", "--storage.tsdb.path=data")
        start("--config.file=prometheus.yml", *options, program=program("prometheus"))

        def query(expression):
            answer = json.loads(fetch(port, f"/api/v1/query?{urlencode({'query': expression})}"))
            return [float(row["value"][1]) for row in answer["data"]["result"]]

        def is_scraped():
            with suppress(OSError):
                return query("sum(up)") == [2]

        wait_until(is_scraped, "two scrapes", 60)
        assert (
            query('gpu_gfx_activity{gpu_id="1"}') == query('DCGM_FI_DEV_GPU_UTIL{gpu="1"}') == [50]
        )
        assert query("sum(gpu_total_vram)") == [4 * 81920]
        assert query("sum(gpu_power_usage)") == [pytest.approx(400 + 3 * (40 + 50 + 20), abs=2)]
        assert query('DCGM_FI_DEV_PCIE_REPLAY_COUNTER{gpu="1"}') == [6]

        dashboard = (REPOSITORY / "etc/grafana/gpus.json").read_text()
        for variable, value in (("${prefix}", ""), ("$hostname", ".*"), ("$job", ".*")):
            dashboard = dashboard.replace(variable, value)
        answers = [query(panel["targets"][0]["expr"]) for panel in json.loads(dashboard)["panels"]]
    assert [len(answer) for answer in answers] == [1, 1, 1, 1, 5, 5, 4, 6, 0, 1]
    assert (answers[0], answers[3], answers[-1]) == ([5], [0], [0])
    # It takes the borrowed names for poor style, which is exit status 3. Bad syntax is 1.
    checked = subprocess.run(
        [program("promtool"), "check", "metrics"],
        input=fetch(ours, "/metrics").encode(),
        capture_output=True,
    )
    assert checked.returncode in (0, 3)


def test_an_nvidia_gpu_under_either_tools_names(busy, exporter):
    busy.set_traits(3, "hopper", "memory-temp=44")
    first, second = exporter(NODE_NAME="n1").port, exporter("--names=dcgm", NODE_NAME="n1").port
    scrape = Scrape(first)
    assert scrape.of("gpu_health", gpu_id="1")[0].labels == {
        "gpu_id": "1",
        "card_model": "NVIDIA A100-SXM4-80GB",
        "serial_number": "1320000000003",
        **dict.fromkeys(
            ("pod", "namespace", "container", "job_id", "job_user", "job_partition"), ""
        ),
        "hostname": "n1",
        "gpu_partition_id": "NA",
        "deployment_mode": "baremetal",
        "gpu_compute_partition_type": "none",
        "gpu_memory_partition_type": "none",
    }
    expected = {
        "gpu_umc_activity": 20,
        "gpu_used_vram": 4000,
        "gpu_free_vram": 81920 - 4512,
        "gpu_memory_temperature": 44,
        "pcie_speed": 8,
        "pcie_max_speed": 16,
        "pcie_bandwidth": pytest.approx(2000 * 2**20 * 8 / 1e6, rel=0.02),
    }
    assert {name: scrape.values(name, gpu_id="1")[0] for name in expected} == expected
    assert scrape.values("gpu_clock", gpu_id="1", clock_type="memory") == [1593]
    assert scrape.values("gpu_memory_temperature", gpu_id="0") == []
    assert scrape.values("gpu_nodes_total") == [4]

    busy.set_traits(3, "hopper", "memory-temp=44", f"xid={time.time()}")
    wait_until(lambda: Scrape(second).values("DCGM_FI_DEV_XID_ERRORS", gpu="1") == [79], "the Xid")
    dcgm = Scrape(second)
    (sample,) = dcgm.of("DCGM_FI_PROF_SM_ACTIVE")
    assert sample.value == pytest.approx(0.4, abs=0.01)
    assert sample.labels == {
        "gpu": "1",
        "UUID": busy.uuid(3),
        "pci_bus_id": "00000000:11:00.0",
        "device": "nvidia3",
        "modelName": "NVIDIA A100-SXM4-80GB",
        "Hostname": "n1",
        "hostname": "n1",
    }
    # The stand-in's counter has run at 100 W since 1.7e9.
    joules = pytest.approx(100 * (time.time() - 1.7e9), rel=1e-4)
    assert dcgm.values("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION")[0] / 1e3 == joules
    assert scrape.values("gpu_energy_consumed")[0] / 1e6 == joules


def test_amd_gpus_with_their_pods(amd, exporter, tmp_path):
    amd.gpus[0].allocate(4242, 300)
    pods = {"a": ("amd.com/gpu", ["0000:10:00.0"]), "b": ("amd.com/cpx_nps1", ["amdgpu_xcp_2"])}
    with kubelet.serving(tmp_path / "kubelet.sock", pods):
        scrape = Scrape(exporter(prefix=amd.entered()).port)
    names = ("pod", "serial_number", "gpu_partition_id", "gpu_compute_partition_type")
    assert [[s.labels[name] for name in names] for s in scrape.of("gpu_health")] == [
        ["a", "692231000131", "NA", "none"],
        ["", "", "0", "dpx"],
        ["b", "", "1", "dpx"],
    ]
    assert scrape.values("gpu_gfx_activity") == [30, 60, 10]
    assert scrape.values("gpu_edge_temperature") == [sysfs.EDGE_C]
    assert scrape.values("gpu_power_usage") == [150, 160]
    assert scrape.values("gpu_energy_consumed")[0] / 1e6 == 150 * 1000
    assert scrape.values("pcie_bandwidth") == [pytest.approx(sysfs.PCIE_MBIT_PER_S)]
    assert scrape.values("gpu_xgmi_link_rx") + scrape.values("gpu_xgmi_link_tx") == [300, 40]
    assert scrape.values("gpu_process_cu_occupancy", process_id="4242") == [0]


def test_each_pod_on_a_gpu_has_its_series_and_a_silent_kubelet_is_reported(
    busy, exporter, tmp_path
):
    busy.set_traits(0, "mig")
    pods = {
        "one": ("nvidia.com/gpu.shared", [f"{busy.uuid(2)}::0", f"{busy.uuid(2)}::1"]),
        "two": ("nvidia.com/gpu.shared", [f"{busy.uuid(2)}::2"]),
        "gke": ("nvidia.com/gpu", ["nvidia3"]),
        "slice": ("nvidia.com/mig-3g.40gb", [f"MIG-2{busy.uuid(0)[5:]}"]),
        "network": ("example.com/nic", ["nvidia1"]),
    }
    with kubelet.serving(tmp_path / "kubelet.sock", pods):
        port = exporter().port
        held = Scrape(port).of("gpu_used_vram", namespace="team", container="main")
    assert [(s.labels["pod"], s.labels["gpu_id"], s.labels["gpu_partition_id"]) for s in held] == [
        *(("one", "0", "NA"), ("two", "0", "NA"), ("gke", "1", "NA"), ("slice", "2", "2"))
    ]
    up = "gpu_metrics_exporter_source_up"
    wait_until(lambda: Scrape(port).values(up, source="pods") == [0], "the kubelet to be missed")
    assert Scrape(port).values("gpu_health", pod="") == [1] * 6


def test_a_hung_gpu_hangs_no_scrape_and_may_come_back(busy, exporter):
    process = exporter()
    busy.set_traits(3, "stall")
    busy.set_traits(0, "lost")
    wait_until(lambda: Scrape(process.port).values("gpu_health") == [1, 0, 0, 1], "the faults")

    def without_waiting():
        """A reading that waits for the hung GPU takes the whole 2 s."""
        scrape = Scrape(process.port)
        return scrape.values("gpu_metrics_exporter_read_duration_seconds")[0] < 1.9 and scrape

    scrape = wait_until(without_waiting, "a reading that passes over it")
    assert scrape.values("gpu_health") == scrape.values("gpu_metrics_gpu_up") == [1, 0, 0, 1]
    assert scrape.values("gpu_gfx_activity") == [40, 30]
    assert fetch(process.port, "/healthz") == "ok\n"
    busy.set_traits(3)
    wait_until(lambda: Scrape(process.port).values("gpu_health") == [1, 1, 0, 1], "it to be back")
    process.terminate()
    assert (process.wait(PATIENCE_S), process.stderr.read().splitlines()) == (
        0,
        [
            "gpu-metrics: GPU 1: the driver does not answer",
            "gpu-metrics: GPU 2: the GPU fell off the bus",
            "gpu-metrics: GPU 1: it answers again",
        ],
    )


def test_it_answers_beside_clients_that_never_finish_or_never_read(busy, exporter):
    process = exporter(prefix=stalling.USUAL_FILE_LIMIT)
    # More of them than it has threads, each asking for hundreds of answers at once.
    greedy = [b"GET /metrics HTTP/1.1\r\n\r\n" * 300] * 10
    with stalling.clients(process.port, [*greedy, *stalling.UNFINISHED * 275]) as clients:
        assert Scrape(process.port).values("gpu_gfx_activity") == [40, 50, 20, 30]
        assert fetch(process.port, "/healthz") == "ok\n"
        assert all(map(stalling.is_waited_for, clients[len(greedy) :]))
        process.terminate()
        assert (process.wait(PATIENCE_S), process.stderr.read()) == (0, "")


def test_routes_and_headers_for_ipv4_clients_of_an_ipv6_socket(busy, exporter):
    port = exporter("--bind", "[::ffff:127.0.0.1]").port

    def ask(method, path, **headers):
        with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
            connection.request(method, path, headers=headers)
            answer = connection.getresponse()
            assert answer.headers["Connection"] == "close"
            return answer.status, answer.headers["Content-Type"].split(";")[0], answer.read()

    wanted = {"Accept": "application/openmetrics-text; version=1.0.0", "Accept-Encoding": "gzip"}
    status, kind, body = ask("GET", "/metrics", **wanted)
    assert (status, kind) == (200, "application/openmetrics-text")
    assert gzip.decompress(body).endswith(b"# EOF\n")
    assert ask("GET", "/healthz?verbose") == (200, "text/plain", b"ok\n")
    assert [ask("GET", path)[0] for path in ("/", "/metrics/", "/favicon.ico")] == [404] * 3
    assert [ask(method, "/metrics")[0] for method in ("POST", "HEAD")] == [501] * 2
    assert ask("GET", "/metrics", **{"Content-Length": "1000000"})[0] == 413
    assert ask("GET", "/metrics", Cookie="x" * (64 << 10))[0] == 431


def test_the_config_is_followed_and_a_bad_one_keeps_the_last_good(busy, exporter, tmp_path):
    gpu_config = {
        "Selector": "0,2-3",
        "Fields": ["GPU_GFX_ACTIVITY", "GPU_VOLTAGE"],
        "Labels": ["GPU_UUID"],
        "CustomLabels": {"CLUSTER_NAME": 'a "b"\n', "Rack": "r7", "POD": "x"},
    }
    config = {
        "CommonConfig": {"MetricsFieldPrefix": "amd_"},
        "GPUConfig": gpu_config,
        "NICConfig": {},
    }
    process = exporter(config=config)
    said = "".join(process.said)
    assert [
        word for word in ("GPU_VOLTAGE", "built in: pod", "NICConfig") if word not in said
    ] == []
    scrape = Scrape(process.port)
    assert {s.name for s in scrape.samples if "amd_" in s.name} == {"amd_gpu_gfx_activity"}
    labels = {"cluster_name": 'a "b"\n', "rack": "r7", "pod": ""}
    assert scrape.values("amd_gpu_gfx_activity", **labels) == [40, 20, 30]
    assert scrape.values("amd_gpu_gfx_activity", gpu_uuid=busy.uuid(1)) == [30]

    file, new_port = tmp_path / "config.json", free_port()

    def save(text):
        (tmp_path / "draft").write_text(text, "utf-8-sig")
        (tmp_path / "draft").rename(file)
        return process.stderr.readline()

    with socket.create_server(("127.0.0.1", new_port)):
        for text, cause in (("{", "line 1"), (f'{{"ServerPort": {new_port}}}', "already in use")):
            assert cause in save(text)
            wait_until(
                lambda: Scrape(process.port).values("gpu_metrics_exporter_config_ok") == [0], cause
            )
            assert Scrape(process.port).values("amd_gpu_gfx_activity") == [40, 20, 30]
    assert "reloaded" in process.stderr.readline()
    assert Scrape(new_port).values("gpu_gfx_activity") == [40, 50, 20, 30]
    with pytest.raises(OSError, match="refused"):
        Scrape(process.port)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"ServerPort": 1,\n}', "config.json, line"),
        ("[]", "must hold an object"),
        ('{"ServerPort": "5000"}', "ServerPort must be a whole number"),
        ('{"GPUConfig": {"Selector": "3-1"}}', "GPUConfig.Selector must be like"),
        ('{"GPUConfig": {"Fields": "GPU_HEALTH"}}', "GPUConfig.Fields must be a list"),
        ('{"GPUConfig": {"Fields": ["GPU_HELTH"]}}', "names no metric"),
        ('{"GPUConfig": {"CustomLabels": {"a-b": "c"}}}', "a-b cannot be a label's name"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(
            json.dumps({"GPUConfig": {"CustomLabels": {"a": "b" * 1024}}}),
            "a may have 1,024 characters at most",
            id="long label",
        ),
        ('{"GPUConfig": {"Selector": "0-99999,0-99999"}}', "GPUConfig.Selector must be like"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(text, cause):
    with pytest.raises(Failure, match=cause):
        parse(text.encode(), Path("config.json"))


@pytest.mark.parametrize(
    ("text", "cause"), [("[]", "must hold an object"), ("{}", "Address already in use")]
)
def test_a_bad_config_or_a_port_in_use_is_one_line(gpus, gpu_metrics, tmp_path, text, cause):
    (tmp_path / "config.json").write_text(text)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = gpu_metrics("exporter", "--config", "config.json", "--port", taken.getsockname()[1])
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr


def test_it_needs_a_driver(gpus, gpu_metrics):
    done = gpu_metrics("exporter", "--port", free_port(), NVML_STANDIN_DIR="/nowhere")
    assert (done.returncode, done.stderr.count("\n"), "no NVIDIA" in done.stderr) == (1, 1, True)
