import os
from pathlib import Path

import click

from gpu_metrics.base.errors import needing_extra
from gpu_metrics.base.ticker import Ticker
from gpu_metrics.cli.common import absolute_path, tell

KUBELET_SOCKET = "/var/lib/kubelet/pod-resources/kubelet.sock"
_RELOAD_EVERY_S = 1


@click.command()
@click.option(
    "--bind",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Give 0.0.0.0 to let other hosts connect.",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    help="The port to listen on.  [default: the port in the --config file, or 5000]",
)
@click.option(
    "--config",
    "--amd-metrics-config",
    "file",
    metavar="FILE",
    callback=absolute_path,
    help="The AMD Device Metrics Exporter's config.json. It is reloaded when it changes.",
)
@click.option(
    "--names",
    type=click.Choice(["amd", "dcgm"]),
    default="amd",
    show_default=True,
    help="Whose metric and label names to use, for GPUs of either vendor.",
)
@click.option(
    "--kubelet-socket",
    metavar="FILE",
    callback=absolute_path,
    help="The socket at which Kubernetes tells which pod has each GPU.  "
    f"[default: {KUBELET_SOCKET}, if its folder exists]",
)
def exporter(
    bind: str, port: int | None, file: Path | None, names: str, kubelet_socket: Path | None
) -> None:
    """Serve this machine's GPUs to Prometheus."""
    with needing_extra("exporter"):
        from gpu_metrics.live.exporter.collector import GpuCollector
        from gpu_metrics.live.exporter.server import Exporter

    if not bind:
        raise click.BadParameter("give an address, or 0.0.0.0 for all", param_hint="'--bind'")
    # The kubelet may be restarting just now.
    if kubelet_socket is None and os.path.isdir(os.path.dirname(KUBELET_SOCKET)):
        kubelet_socket = Path(KUBELET_SOCKET)
    ticker = Ticker()
    server = Exporter(bind.strip("[]"), port, file, tell)
    server.start(GpuCollector(server.config, kubelet_socket, tell, as_dcgm=names == "dcgm"))
    for _ in ticker.ticks(_RELOAD_EVERY_S):
        server.follow_config()
