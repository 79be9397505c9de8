"""The scheduler named standalone: `gpu-metrics run`, on this host and as its user."""
