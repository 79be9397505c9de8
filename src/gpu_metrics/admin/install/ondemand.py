"""The Passenger app and the dashboard's widget that Open OnDemand serves."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpu_metrics.admin.install.files import Instruction, PlannedFile, filled, remove_files, staged
from gpu_metrics.admin.install.trust import portal_warnings
from gpu_metrics.schedulers import registry

APP = Path("/var/www/ood/apps/sys/gpu-metrics")
MANIFEST = APP / "manifest.yml"
ENTRY_POINT = APP / "passenger_wsgi.py"
INTERPRETER = APP / "bin/python"
WIDGET = Path("/etc/ood/config/apps/dashboard/views/widgets/_gpu_metrics.html.erb")
# The portal fills it in. Without it, the first visitor is asked to initialize the app.
NGINX_CONF = Path("/var/lib/ondemand-nginx/config/apps/sys/gpu-metrics.conf")
_UPDATE_NGINX = "/opt/ood/nginx_stage/sbin/update_nginx_stage"

_ANNOUNCE = Instruction(
    "Tell the portal of the app. Users see it under Jobs once their web server has restarted",
    f"touch {NGINX_CONF} && {_UPDATE_NGINX}",
)
_SHOW_WIDGET = Instruction(
    "For the widget, add gpu_metrics to dashboard_layout, in a file in /etc/ood/config/ondemand.d. "
    "If you have no layout yet, this is the usual one with the widget",
    """\
dashboard_layout:
  rows:
    - columns:
        - {width: 12, widgets: [recently_used_apps]}
    - columns:
        - {width: 8, widgets: [pinned_apps, motd]}
        - {width: 4, widgets: [gpu_metrics]}""",
)


def files(root: Path) -> list[PlannedFile]:
    """The manifest is the site's to edit: it says where in the menus the app is."""
    manifest = staged(root, MANIFEST)
    return [
        PlannedFile(INTERPRETER, filled("etc/ondemand/python", _interpreters_values()), 0o755),
        _as_shipped(ENTRY_POINT),
        _as_shipped(WIDGET),
        # Last, since it puts the app in the menus.
        PlannedFile(MANIFEST, manifest.read_bytes(), 0o644)
        if manifest.is_file()
        else _as_shipped(MANIFEST),
    ]


def _as_shipped(path: Path) -> PlannedFile:
    return PlannedFile(path, filled(f"etc/ondemand/{path.name}", {}), 0o644)


def _interpreters_values() -> dict[str, str]:
    programs = [shutil.which(each.program) for each in registry.present() if each.program]
    folders = dict.fromkeys(os.path.dirname(os.path.abspath(each)) for each in programs if each)
    slurm_conf = os.environ.get("SLURM_CONF", "")
    return {
        "PATH": ":".join([*map(shlex.quote, folders), '"${PATH:-/usr/bin:/bin}"']),
        "SLURM_CONF": shlex.quote(slurm_conf and os.path.abspath(slurm_conf)),
        "PYTHON": shlex.quote(sys.executable),
    }


def warnings(root: Path) -> list[str]:
    found = list(portal_warnings())
    if root == Path("/") and not os.path.exists(_UPDATE_NGINX):
        found.append(f"Open OnDemand does not seem to be on this host: {_UPDATE_NGINX} is missing.")
    if not registry.present():
        found.append(
            "No scheduler's commands are on PATH. Unless the portal's PATH has them, the pages "
            "will show only what the store has, and no job can be kept."
        )
    return found


def instructions(root: Path) -> list[Instruction]:
    return [_SHOW_WIDGET] if staged(root, NGINX_CONF).exists() else [_ANNOUNCE, _SHOW_WIDGET]


def uninstall(root: Path) -> Iterator[str]:
    """Files that others have put in the app's folder stay."""
    has_widget = staged(root, WIDGET).exists()
    yield from remove_files([MANIFEST, ENTRY_POINT, INTERPRETER, WIDGET, NGINX_CONF], root)
    # Python writes it if root has opened the app.
    shutil.rmtree(staged(root, APP / "__pycache__"), ignore_errors=True)
    for folder in (INTERPRETER.parent, APP):
        with suppress(OSError):
            staged(root, folder).rmdir()
    if has_widget:
        yield "if dashboard_layout has the widget gpu_metrics, take it out"
