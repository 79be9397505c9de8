"""The systemd timer that runs `gpu-metrics sweep`."""

import os
from pathlib import Path

from gpu_metrics.deployables import DEPLOYABLES
from gpu_metrics.schedulers.setup.files import File, Step, staged

_UNITS = Path("/etc/systemd/system")
SERVICE = _UNITS / "gpu-metrics-sweep.service"
TIMER = _UNITS / "gpu-metrics-sweep.timer"
ENABLING_LINK = _UNITS / "timers.target.wants" / TIMER.name
ENABLE = Step(
    "On every GPU node and on one host that is always up, start the timer that finishes what a "
    "fault leaves queued",
    f"systemctl daemon-reload && systemctl enable --now {TIMER.name}",
)


def timer_files(python: Path) -> list[File]:
    escaped = str(python).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    command = os.fsencode(f'"{escaped}" -I -m gpu_metrics')
    files = []
    for unit in (SERVICE, TIMER):
        content = (DEPLOYABLES / "etc/systemd" / unit.name).read_bytes()
        files.append(File(unit, content.replace(b"/usr/local/bin/gpu-metrics", command), 0o644))
    return files


def is_enabled(root: Path) -> bool:
    return staged(root, ENABLING_LINK).is_symlink()
