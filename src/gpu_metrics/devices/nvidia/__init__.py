"""NVIDIA GPUs, through pynvml."""
