"""`run` is the ancestor of the command's processes, and ends the sampler."""

from gpu_metrics.sampler.link import ProcessTreeLink
from gpu_metrics.schedulers.slurm.sampler_link import AS_GIVEN, AS_NUMBERED


class StandaloneLink(ProcessTreeLink):
    def numbering_note(self, *, follows_numbers: bool) -> str:
        """Only inside a Slurm job has `run` two sets of GPUs to choose from."""
        return AS_NUMBERED if follows_numbers else AS_GIVEN


LINK = StandaloneLink
