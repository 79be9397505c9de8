"""Slurm, as the rest of the program sees it."""

from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.api import Scheduler
from gpu_metrics.schedulers.slurm import installed


class Slurm(Scheduler):
    name = "slurm"
    program = "scontrol"

    def use_installed(self) -> None:
        installed.use_installed_slurm()

    def owns_cluster(self, cluster: str) -> bool:
        """The site chooses its ClusterName."""
        return True

    def swept_clusters(self, store: StoreSpec) -> list[str]:
        """Its own alone: clusters that share a store cannot write each other's records."""
        return [installed.local_cluster()] if self in registry.of_this_host() else []


SCHEDULER = Slurm()
