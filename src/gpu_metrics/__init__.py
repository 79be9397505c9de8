"""Per-job GPU accounting. docs/architecture.md describes the packages and their order."""

__version__ = "0.3.0"
