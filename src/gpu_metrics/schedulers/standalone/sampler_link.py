"""`run` is the ancestor of the command's processes, and ends the sampler."""

import os

from gpu_metrics.sampler.link import ProcessTreeLink
from gpu_metrics.schedulers.slurm.sampler_link import AS_GIVEN, AS_NUMBERED


class StandaloneLink(ProcessTreeLink):
    def numbering_note(self, *, follows_numbers: bool) -> str:
        if "SLURM_JOB_ID" not in os.environ:
            return super().numbering_note(follows_numbers=follows_numbers)
        return AS_NUMBERED if follows_numbers else AS_GIVEN


LINK = StandaloneLink
