"""The job shell is the ancestor of the job's processes, and ends the sampler."""

from gpu_metrics.sampler.link import ProcessTreeLink

LINK = ProcessTreeLink
