"""`run` is the ancestor of the command's processes, and ends the sampler."""

from gpu_metrics.sampler.link import ProcessTreeLink

LINK = ProcessTreeLink
