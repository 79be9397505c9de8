"""Carries out a plan."""

import os
from collections.abc import Iterator
from pathlib import Path

from gpu_metrics.files import make_folder, write_atomically
from gpu_metrics.schedulers.slurm.setup.paths import CONFIG, PLUGIN, staged
from gpu_metrics.schedulers.slurm.setup.plan import File, Plan
from gpu_metrics.store.setup import can_open_to_users, create_store


def install(plan: Plan, root: Path, *, dry_run: bool) -> Iterator[str]:
    """Yields a line for each thing done, or that would be done."""
    store = plan.settings.store
    if root != Path("/"):
        yield f"left the store {store} alone: create it from a host that mounts it"
    elif dry_run:
        plan.settings.store_spec()
        yield f"{'would keep' if os.path.isdir(store) else 'would create'} the store {store}"
    else:
        yield from _install_store(plan)
    for file in plan.files:
        path = staged(root, file.path)
        if _is_current(path, file):
            yield f"kept {path}"
        elif dry_run:
            yield f"would write {path}"
            if file.path != PLUGIN:
                yield from (f"  | {line}" for line in os.fsdecode(file.content).splitlines())
        else:
            make_folder(path.parent)
            # By rename: Slurm may be running the hook, or have the plugin mapped.
            write_atomically(path, file.content, file.mode)
            yield f"wrote {path}"


def _install_store(plan: Plan) -> Iterator[str]:
    store = plan.settings.store_spec()
    existed = os.path.isdir(store["root"])
    create_store(store, plan.settings.store_user)
    yield f"{'kept' if existed else 'created'} the store {store['root']}"
    # The trial changes the folder's time, and a repeated install is to change nothing.
    if not (existed and CONFIG.exists()) and not can_open_to_users(store):
        plan.warnings.append(
            "The store's file system has no ACLs, so it stays closed to users: they get their "
            "report files and the token, but no full `show`. `readers: everyone` would open it."
        )


def _is_current(path: Path, file: File) -> bool:
    is_runnable = not file.mode & 0o100 or os.access(path, os.X_OK)
    return path.is_file() and path.read_bytes() == file.content and is_runnable
