"""A revision names what a summary says. Two merges that say the same have the same revision."""

import hashlib
import json

from gpu_metrics.model.summary import JobSummary


def revision_of(summary: JobSummary) -> str:
    digest = hashlib.sha256()
    # Its earlier runs are other runs' doing, and must not make every duty owed again.
    own = {**summary, "gpus": None, "revision": None, "earlier_runs": None}
    # A GPU at a time: the whole text of a wide job's summary is tens of megabytes.
    for record in (own, *summary["gpus"]):
        digest.update(json.dumps(record, sort_keys=True).encode())
    return digest.hexdigest()[:16]


def stored_revision(summary: JobSummary) -> str:
    """An earlier release named none, so whatever is merged now counts as newer."""
    return summary["revision"] or "unnamed"
