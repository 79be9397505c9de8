from pathlib import Path

import click

from gpu_metrics.base.ticker import Ticker
from gpu_metrics.cli.common import POSITIVE_DURATION, absolute_path, tell
from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.live.bridge import MAX_DEVICES, MAX_POLL_INTERVAL_S, PIN_DIR, pinned, write
from gpu_metrics.live.poller import FaultLog, GpuPoller


@click.command()
@click.option(
    "--pin-dir",
    metavar="DIR",
    default=str(PIN_DIR),
    show_default=True,
    callback=absolute_path,
    help="A folder on a BPF file system.",
)
@click.option(
    "--poll-interval", "interval_s", default="100ms", show_default=True, type=POSITIVE_DURATION
)
@click.option("--keep-pins", is_flag=True, help="Leave the maps in place on exit.")
@click.option("--idle-if-no-gpu", is_flag=True, help="Without a driver, wait in place of failing.")
def bridge(pin_dir: Path, interval_s: float, keep_pins: bool, idle_if_no_gpu: bool) -> None:
    """Keep the BPF maps that Inspektor Gadget's GPU gadgets read."""
    if interval_s > MAX_POLL_INTERVAL_S:
        message = f"give {MAX_POLL_INTERVAL_S}s or less, or readers take the maps for stale"
        raise click.BadParameter(message, param_hint="'--poll-interval'")
    ticker, faults = Ticker(), FaultLog()
    try:
        poller = GpuPoller(with_processes=True)
    except DriverError as error:
        if not idle_if_no_gpu:
            raise
        tell(f"{error}; idling")
        ticker.sleep(float("inf"))
        return
    gpus = poller.read()
    with pinned(pin_dir, keep=keep_pins) as maps:
        write(maps, gpus)
        left_out = f"; the layout has room for {MAX_DEVICES}" if len(gpus) > MAX_DEVICES else ""
        tell(f"keeping the maps of {len(gpus)} GPUs in {pin_dir}{left_out}")
        for _ in ticker.ticks(interval_s):
            write(maps, gpus := poller.read())
            for line in faults.news(gpus):
                tell(line)
