"""A running Flux job's checkpoints, which are in its owner's own store.

She chose that path, and wrote those files. So they are opened by a child that has only her rights,
and what it hands back is bounded, and checked like any other part.
"""

import os
import pwd
from pathlib import Path

from gpu_metrics.base.child import in_child
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.waiting import NoAnswer
from gpu_metrics.config.settings import personal_store
from gpu_metrics.model import formats
from gpu_metrics.model.conform import conformed_part
from gpu_metrics.model.part import NodePart
from gpu_metrics.schedulers.control import RunningJob
from gpu_metrics.store.layout import STORE_TIMEOUT_S, UserFolder, file_name
from gpu_metrics.store.open_runs import CHECKPOINT, OpenRun

# A node with 8 busy GPUs makes about 0.1 MiB.
MAX_CHECKPOINT_BYTES = 2 << 20


class OwnersFigures:
    def __init__(self) -> None:
        # One user's hung folder must cost a pass one wait, and not one for each of her jobs.
        self._silent_uids: set[int] = set()

    def read(self, job: RunningJob, store_root: str) -> list[NodePart]:
        if os.geteuid() not in (0, job.uid):
            raise Failure(f"its figures are in {job.user}'s own store, which only root can reach")
        if job.uid in self._silent_uids:
            raise Failure(f"{job.user}'s store did not answer for another job")
        store = personal_store()
        store["root"] = store_root
        folder = OpenRun(UserFolder(store, job.cluster, job.uid), job.id, job.restart).path
        files = [folder / (file_name(node) + CHECKPOINT) for node in job.nodes]
        identity = _identity_of(job.uid) if os.geteuid() != job.uid else None
        try:
            texts = in_child(
                lambda: _read_as(identity, files), STORE_TIMEOUT_S, f"{job.user}'s store"
            )
        except NoAnswer:
            self._silent_uids.add(job.uid)
            raise
        return [
            conformed_part(formats.PART.parse(text.encode(), file), file)
            for file, text in zip(files, texts, strict=True)
            if text is not None
        ]


def _identity_of(uid: int) -> tuple[int, int, list[int]]:
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        raise Failure(f"this host does not know its owner, uid {uid}") from None
    return uid, account.pw_gid, os.getgrouplist(account.pw_name, account.pw_gid)


def _read_as(identity: tuple[int, int, list[int]] | None, files: list[Path]) -> list[str | None]:
    if identity:
        uid, gid, groups = identity
        os.setgroups(groups)
        os.setegid(gid)
        # The real uid stays root's, so that she cannot stop this process, and the pass with it.
        os.seteuid(uid)
    return [_text_of(file) for file in files]


def _text_of(file: Path) -> str | None:
    try:
        with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as opened:
            content = opened.read(MAX_CHECKPOINT_BYTES + 1) or b""
    except FileNotFoundError:
        return None
    if len(content) > MAX_CHECKPOINT_BYTES:
        raise Failure(f"{file} is too large for a part: over {MAX_CHECKPOINT_BYTES >> 20} MiB")
    return content.decode(errors="replace")
