apiVersion: v2
name: gpu-metrics
description: A Prometheus exporter for NVIDIA and AMD GPUs, with an optional BPF bridge
type: application
version: 0.1.0
