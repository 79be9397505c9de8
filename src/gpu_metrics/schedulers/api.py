"""What the rest of the program may ask of a scheduler."""

import shutil
from typing import Protocol

from gpu_metrics.model.allocation import StoreSpec


class Scheduler(Protocol):
    """A package's adapter.py has one, as SCHEDULER. It inherits from this for the defaults."""

    name: str  # as in the registry, and in a summary's job.scheduler
    program: str | None = None  # the command that shows it to be installed
    has_personal_runs: bool = False  # whether it files runs in their owner's own store

    def is_present(self) -> bool:
        return bool(self.program and shutil.which(self.program))

    def use_installed(self) -> None:
        """Lets this process run the programs that the hooks run, wherever its PATH leads."""
        return

    def owns_cluster(self, cluster: str) -> bool:
        """Whether a store's folder can be its own, by the name. registry.owner_of decides."""
        return cluster.startswith(f"{self.name}-")

    def swept_clusters(self, store: StoreSpec) -> list[str]:
        """Those of the site's store that this host should sweep."""
        return []

    def display_id(self, raw_id: str) -> str:
        """As its users write the id, as far as the id alone tells."""
        return raw_id
