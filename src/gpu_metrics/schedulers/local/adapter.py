"""Runs of `gpu-metrics run`. Only their owner's store knows them."""

from gpu_metrics.schedulers.api import Scheduler


class Standalone(Scheduler):
    name = "standalone"
    has_personal_runs = True

    def owns_cluster(self, cluster: str) -> bool:
        return False


SCHEDULER = Standalone()
