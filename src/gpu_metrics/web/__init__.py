"""The pages of `gpu-metrics web` and Open OnDemand. They run as the person who looks."""
