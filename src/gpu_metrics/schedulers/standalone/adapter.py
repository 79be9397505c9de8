"""Runs of `gpu-metrics run`. Only their owner's store knows them."""

import re

from gpu_metrics.schedulers.api import JobName, Scheduler
from gpu_metrics.schedulers.standalone.sampling import JOB_ID_VARIABLE


class Standalone(Scheduler):
    name = "standalone"
    title = "`gpu-metrics run`"
    job_id_variables = (JOB_ID_VARIABLE,)
    has_site_runs = False
    has_personal_runs = True
    restarts_jobs = False

    def owns_cluster(self, cluster: str) -> bool:
        """Its folders are named after hosts, so no name tells."""
        return False

    def parse_name(self, text: str) -> JobName | None:
        return JobName(text) if re.fullmatch(r"run-[0-9-]{1,40}|demo", text) else None


SCHEDULER = Standalone()
