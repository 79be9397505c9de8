"""It writes ids as Slurm does, knows the running jobs, and leaves those that ended to the store."""

from gpu_metrics.config.settings import Settings
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.schedulers.api import BookedRuns, JobName, ListedPeriod, Scheduler, Tell
from gpu_metrics.schedulers.simulated.queue import RUNNING
from gpu_metrics.schedulers.slurm import bookings, ids


class Simulated(Scheduler):
    name = "slurm"
    title = "The simulated scheduler"

    def is_present(self) -> bool:
        return True

    def owns_cluster(self, cluster: str) -> bool:
        return True

    def parse_name(self, text: str) -> JobName | None:
        return ids.parse(text)

    def facts_from_id(self, raw_id: str) -> JobFacts:
        return RUNNING[raw_id].facts if raw_id in RUNNING else JobFacts(display_id=raw_id)

    def runs_in(
        self, period: ListedPeriod, uids: list[int] | None, settings: Settings, on_gap: Tell
    ) -> BookedRuns:
        return self.runs_now(uids, settings, on_gap)

    def runs_now(self, uids: list[int] | None, settings: Settings, on_gap: Tell) -> BookedRuns:
        rows = [row for row in RUNNING.values() if uids is None or row.uid in uids]
        return BookedRuns(bookings.as_runs([], rows))


SCHEDULER = Simulated()
