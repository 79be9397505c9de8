"""Flux, as the rest of the program sees it."""

from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.schedulers.api import Scheduler
from gpu_metrics.schedulers.flux import ids
from gpu_metrics.store.layout import clusters_in


class Flux(Scheduler):
    name = "flux"
    program = "flux"
    has_personal_runs = True

    def owns_cluster(self, cluster: str) -> bool:
        return ids.is_instance_name(cluster)

    def swept_clusters(self, store: StoreSpec) -> list[str]:
        """Every instance, since most are gone soon and have no host of their own."""
        return list(filter(self.owns_cluster, clusters_in(store)))

    def display_id(self, raw_id: str) -> str:
        return ids.as_f58(int(raw_id))


SCHEDULER = Flux()
