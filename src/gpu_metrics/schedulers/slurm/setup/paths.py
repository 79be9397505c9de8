"""Where an installation's files go on a node."""

from pathlib import Path

from gpu_metrics.config.settings import CONFIG_DIR, Settings

CONFIG = Settings().file
PROLOG = CONFIG_DIR / "prolog"
EPILOG = CONFIG_DIR / "epilog"
CLOSING = CONFIG_DIR / "closing"
PLUGSTACK = CONFIG_DIR / "plugstack.conf"
PLUGIN = Path("/usr/local/lib/gpu-metrics/spank_gpu_metrics.so")


def staged(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def on_node(root: Path, path: Path) -> Path:
    """Where a node will see a file that may lie inside its image."""
    return "/" / path.relative_to(root) if path.is_relative_to(root) else path
