"""The Helm chart, installed by helm into a real API server. There is no node, so no pod runs."""

import json
import ssl
import subprocess
import urllib.request
from contextlib import ExitStack, suppress

import pytest

from gpu_metrics.cli.bridge import bridge
from gpu_metrics.cli.exporter import exporter
from tests.cluster import REPOSITORY, wait_until
from tests.live.tools import PATIENCE_S, free_port, program

CHART = REPOSITORY / "etc/helm/gpu-metrics"
DAEMON_SETS = "/apis/apps/v1/namespaces/default/daemonsets"
SERVICE = "/api/v1/namespaces/default/services/gpus-exporter"
MONITORS = "/apis/monitoring.coreos.com/v1/namespaces/default/servicemonitors"
# Only the name of the Prometheus Operator's resource: its fields are not checked.
MONITOR_KIND = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"plural": "servicemonitors", "kind": "ServiceMonitor"},
        "versions": [
            {"name": "v1", "served": True, "storage": True}
            | {
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                }
            }
        ],
    },
}


class Kubernetes(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder, self._url = folder, f"https://127.0.0.1:{free_port()}"
        self._helm = program("helm")

    def boot(self):
        folder = self._folder
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        subprocess.run([program("openssl"), "genrsa", "-out", folder / "key"], check=True)
        (folder / "tokens").write_text("token,admin,1,system:masters\n")
        self._start(
            "etcd",
            *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
            *(f"--listen-peer-urls={peers}", "--unsafe-no-fsync"),
        )
        self._start(
            "kube-apiserver",
            *(f"--etcd-servers={clients}", "--cert-dir=.", "--token-auth-file=tokens"),
            *("--bind-address=127.0.0.1", f"--secure-port={self._url.rpartition(':')[2]}"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--service-account-key-file=key", "--service-account-signing-key-file=key"),
            *("--service-account-issuer=test", "--service-cluster-ip-range=10.96.0.0/24"),
            "--allow-privileged",
        )
        wait_until(lambda: self.has("/api/v1/namespaces/default"), "the API server", 120)

    def _start(self, name, *options):
        log = self.enter_context(open(self._folder / f"{name}.log", "w"))  # noqa: SIM115
        process = subprocess.Popen([program(name), *options], cwd=self._folder, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)

    def api(self, path, body=None):
        trust = ssl.create_default_context(cafile=self._folder / "apiserver.crt")
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        headers = {"Authorization": "Bearer token", "Content-Type": "application/json"}
        request = urllib.request.Request(
            self._url + path, body and json.dumps(body).encode(), headers
        )
        with urllib.request.build_opener(*handlers).open(request, timeout=PATIENCE_S) as response:
            return json.load(response)

    def has(self, path):
        with suppress(OSError):
            return self.api(path)

    def install(self, *settings):
        environ = {"HOME": self._folder, "HELM_KUBEAPISERVER": self._url, "HELM_KUBETOKEN": "token"}
        environ["HELM_KUBECAFILE"] = self._folder / "apiserver.crt"
        command = [self._helm, "upgrade", "--install", "--reset-values", "gpus", CHART]
        command += [f"--set={setting}" for setting in settings]
        done = subprocess.run(command, env=environ, capture_output=True, text=True)
        return done.stderr if done.returncode else None

    def pod(self):
        (daemon_set,) = self.api(DAEMON_SETS)["items"]
        return daemon_set["spec"]["template"]


def test_the_chart_installs_upgrades_and_goes(tmp_path):
    with Kubernetes(tmp_path) as cluster:
        cluster.boot()
        assert cluster.install() is None
        pod, service = cluster.pod(), cluster.api(SERVICE)["spec"]
        assert [container["name"] for container in pod["spec"]["containers"]] == ["exporter"]
        assert (service["type"], service["ports"][0]["port"]) == ("ClusterIP", 5000)
        assert service["selector"] == pod["metadata"]["labels"]

        cluster.api("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", MONITOR_KIND)
        wait_until(lambda: cluster.has(MONITORS), "the new kind")
        settings = (
            *("image=example.org/gpus:1", "port=9400", "serviceType=NodePort", "nodePort=32600"),
            *("nodeSelector.gpu=true", "configMap=ours", "names=dcgm", "runtimeClassName=nvidia"),
            *("serviceMonitor.enabled=true", "serviceMonitor.labels.team=a", "bridge.enabled=true"),
        )
        assert cluster.install(*settings) is None
        pod, service = cluster.pod()["spec"], cluster.api(SERVICE)
        assert (pod["nodeSelector"], pod["hostPID"]) == ({"gpu": "true"}, True)
        assert service["spec"]["ports"][0]["nodePort"] == 32600
        assert pod["volumes"][1]["configMap"]["name"] == "ours"
        (monitor,) = cluster.api(MONITORS)["items"]
        assert (
            monitor["spec"]["selector"]["matchLabels"].items()
            <= service["metadata"]["labels"].items()
        )
        options = {}
        for command, container in zip((exporter, bridge), pod["containers"], strict=True):
            assert (container["image"], container["args"][0]) == (
                "example.org/gpus:1",
                command.name,
            )
            options |= command.make_context(command.name, container["args"][1:]).params
        assert (options["port"], options["names"], options["keep_pins"]) == (9400, "dcgm", True)
        assert str(options["file"].parent) == pod["containers"][0]["volumeMounts"][1]["mountPath"]

        assert "serviceType" in cluster.install("serviceType=Nodeport")
        assert cluster.install(*settings, "enable=false") is None
        assert cluster.api(DAEMON_SETS)["items"] == cluster.api(MONITORS)["items"] == []
        with pytest.raises(OSError, match="404"):
            cluster.api(SERVICE)
