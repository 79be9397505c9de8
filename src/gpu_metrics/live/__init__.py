"""The GPUs right now: the snapshot, top, the exporter and the BPF bridge."""
