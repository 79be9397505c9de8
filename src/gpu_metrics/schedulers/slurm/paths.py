"""Where an installation's files go on a node."""

from pathlib import Path

from gpu_metrics.config.settings import CONFIG_DIR

PROLOG = CONFIG_DIR / "prolog"
EPILOG = CONFIG_DIR / "epilog"
DETACHED = CONFIG_DIR / "detached"
CLOSING = CONFIG_DIR / "closing"
MAIL = CONFIG_DIR / "mail"
PLUGSTACK = CONFIG_DIR / "plugstack.conf"
PLUGIN = Path("/usr/local/lib/gpu-metrics/spank_gpu_metrics.so")
