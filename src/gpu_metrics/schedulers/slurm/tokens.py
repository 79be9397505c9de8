"""Which token a site wants in which field of a job's record."""

from collections.abc import Callable

from gpu_metrics.model.jobstats.writing import format_record
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.model.token import format_token

# The only one that jobstats' readers look in.
JOBSTATS_FIELD = "AdminComment"


def formats_by_field(
    record_field: str, record_format: str
) -> dict[str, Callable[[JobSummary, int], str]]:
    """Each is told how many rows will have its text. In another field ours stays as well."""
    if record_format == "jobstats":
        return {record_field: format_token} | {JOBSTATS_FIELD: format_record}
    return {record_field: format_token}
