"""NVIDIA, as a vendor."""

from gpu_metrics.devices.nvidia.card import NvidiaGpu as open_reader
from gpu_metrics.devices.nvidia.driver import session

__all__ = ["open_reader", "session"]
