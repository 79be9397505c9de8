"""The systemd timer that runs `gpu-metrics sweep`."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from gpu_metrics.admin.install.files import Instruction, PlannedFile, staged
from gpu_metrics.base.deployables import DEPLOYABLES

_UNITS = Path("/etc/systemd/system")
SERVICE = _UNITS / "gpu-metrics-sweep.service"
TIMER = _UNITS / "gpu-metrics-sweep.timer"
ENABLING_LINK = _UNITS / "timers.target.wants" / TIMER.name
ENABLE = Instruction(
    "On every GPU node and on one host that is always up, start the timer that finishes any "
    "report that a fault has held up",
    f"systemctl daemon-reload && systemctl enable --now {TIMER.name}",
)


def timer_files(
    python: Path, variables: dict[str, str], units: tuple[Path, Path] = (SERVICE, TIMER)
) -> list[PlannedFile]:
    lines = [f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items()]
    lines.append(f"ExecStart={_quoted(str(python))} -I -m gpu_metrics")
    start = os.fsencode("\n".join(lines))
    files = []
    for unit in units:
        content = (DEPLOYABLES / "etc/systemd" / unit.name).read_bytes()
        content = content.replace(b"ExecStart=/usr/local/bin/gpu-metrics", start)
        files.append(PlannedFile(unit, content, 0o644))
    return files


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def has_failed() -> bool:
    with suppress(OSError, subprocess.TimeoutExpired):
        command = ["systemctl", "is-failed", SERVICE.name]
        return subprocess.run(command, capture_output=True, timeout=10).returncode == 0
    return False


def is_enabled(root: Path) -> bool:
    return staged(root, ENABLING_LINK).is_symlink()
