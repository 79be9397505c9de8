"""AMD, as a vendor."""

from contextlib import nullcontext as session

from gpu_metrics.devices.amd.card import AmdGpu as open_reader

__all__ = ["open_reader", "session"]
