"""The two ends that differ between schedulers: launching a sampler, and recording the result."""
