"""Where each page's `sh` blocks are run. A page that is not named here runs on Slurm."""

from tests.docs.manual import pages

# tests/docs/test_without_scheduler.py. The test cluster lacks the `web` extra.
WITHOUT_SCHEDULER = ["docs/researchers/web.md"]
# tests/flux/test_manual.py
FLUX_SET_UP = "docs/administrators/flux.md"
FLUX_JOBS = "docs/administrators/flux-jobs.md"
# tests/slurm/test_manual.py has the rest. These two begin before gpu-metrics is set up.
FIRST_HALF_HOUR = "docs/administrators/first-half-hour.md"
SLURM_SET_UP = "docs/administrators/slurm.md"


def on_installed_cluster():
    elsewhere = {*WITHOUT_SCHEDULER, FLUX_SET_UP, FLUX_JOBS, FIRST_HALF_HOUR, SLURM_SET_UP}
    return [page.name for page in pages() if page.sh_blocks and page.name not in elsewhere]
