"""What many runs say of single GPUs. For both answers at once, `surveyed` is quicker."""

from gpu_metrics.config.settings import Settings
from gpu_metrics.query.answers import Exposure, Exposures, SuspectGpuRow, SuspectGpuRows
from gpu_metrics.query.selection import Selection
from gpu_metrics.query.survey import surveyed

__all__ = ["Exposure", "SuspectGpuRow", "gpu_exposure", "suspect_gpu_rows"]


def suspect_gpu_rows(settings: Settings, selection: Selection) -> SuspectGpuRows:
    """Each GPU of each run whose evidence has `is_suspect`."""
    with surveyed(settings, selection) as survey:
        return survey.suspect_gpu_rows()


def gpu_exposure(settings: Settings, selection: Selection) -> Exposures:
    with surveyed(settings, selection) as survey:
        return survey.gpu_exposure()
