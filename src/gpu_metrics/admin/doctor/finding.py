"""The former name of result.py."""

from gpu_metrics.admin.doctor.result import CheckResult as Finding
from gpu_metrics.admin.doctor.result import failed, noted, passed

__all__ = ["Finding", "failed", "noted", "passed"]
