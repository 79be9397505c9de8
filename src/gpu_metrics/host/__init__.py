"""A job's CPUs, memory and I/O on one node. It runs inside the sampler."""
