"""The files that let one host run the site's policy."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from gpu_metrics.admin.install import timer
from gpu_metrics.admin.install.files import Instruction, PlannedFile, on_node, remove_files, staged
from gpu_metrics.admin.install.slurm.plan import slurm_path_of, timer_variables
from gpu_metrics.admin.install.slurm.site import SlurmSite
from gpu_metrics.admin.install.trust import is_beyond_users
from gpu_metrics.base.deployables import DEPLOYABLES
from gpu_metrics.config.settings import Settings
from gpu_metrics.policy.settings import POLICY_LIMIT, parse_policy, policy_file

POLICY = policy_file(Settings())
SERVICE = timer.SERVICE.with_name("gpu-metrics-policy.service")
TIMER = SERVICE.with_suffix(".timer")
ENABLING_LINK = timer.ENABLING_LINK.with_name(TIMER.name)


def policy_files(site: SlurmSite, root: Path) -> list[PlannedFile]:
    """The site's own policy.yaml is kept, unless it has a fault, which is raised."""
    file = staged(root, POLICY)
    content = POLICY_LIMIT.content_of(file if file.exists() else DEPLOYABLES / "etc/policy.yaml")
    parse_policy(content, file)
    folders = [slurm_path_of(on_node(root, site.prefix))]
    if (flux := shutil.which("flux")) and is_beyond_users(Path(flux)):
        folders.append(str(Path(flux).parent))
    variables = timer_variables(site, root, ":".join(folders))
    units = timer.timer_files(on_node(root, Path(sys.executable)), variables, (SERVICE, TIMER))
    return [PlannedFile(POLICY, content, 0o644), *units]


def policy_instructions(root: Path) -> list[Instruction]:
    if staged(root, ENABLING_LINK).is_symlink():
        return []
    return [
        Instruction(
            f"Read {POLICY}. Until it says `enforce: true`, the policy only logs. Put a copy on "
            "each login node, where `gpu-metrics keep` reads it.",
            "",
        ),
        Instruction(
            "On this host alone, start the timer",
            f"systemctl daemon-reload && systemctl enable --now {TIMER.name}",
        ),
    ]


def uninstall_policy(root: Path) -> Iterator[str]:
    """policy.yaml and the log stay."""
    removed = list(remove_files((ENABLING_LINK, TIMER, SERVICE), root))
    yield from removed
    if removed and root == Path("/"):
        yield f"to stop the policy now, run: systemctl stop {TIMER.name}"
