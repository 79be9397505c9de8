from pathlib import Path

import click

from gpu_metrics.base.ticker import Ticker
from gpu_metrics.cli.common import POSITIVE_DURATION, absolute_path, complete_path, tell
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
    shell_complete=complete_path,
    help="The folder in which to keep the maps. It must be on a BPF file system.",
)
@click.option(
    "--poll-interval",
    "interval_s",
    default="100ms",
    show_default=True,
    type=POSITIVE_DURATION,
    help="The time between readings of the GPUs.",
)
@click.option("--keep-pins", is_flag=True, help="Leave the maps in place when the command exits.")
@click.option(
    "--idle-if-no-gpu", is_flag=True, help="If there is no GPU driver, wait instead of failing."
)
def bridge(pin_dir: Path, interval_s: float, keep_pins: bool, idle_if_no_gpu: bool) -> None:
    """Publish GPU figures for Inspektor Gadget.

    Inspektor Gadget's GPU gadgets read their figures from BPF maps, which are tables in the kernel.
    This command keeps those maps up to date until you stop it.
    """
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
