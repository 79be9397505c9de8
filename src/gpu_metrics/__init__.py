"""Per-job GPU accounting.

docs/researchers/python.md and docs/researchers/phases.md describe the names below.
"""

from gpu_metrics.marks.api import log_progress, phase

__version__ = "0.4.0"
__all__ = ["LoadError", "LoadedRun", "load", "log_progress", "phase"]

# Type checkers know this name, and importing `typing` would cost more than all the rest.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpu_metrics.query.loaded import LoadedRun, LoadError, load
else:

    def __getattr__(name):
        """A job's program, and its sampler, need none of what these import."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from gpu_metrics.query import loaded

        return getattr(loaded, name)

    def __dir__():
        return [*__all__, "__version__"]
