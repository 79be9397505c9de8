"""Saves the account as it grows: on the node, and now and then in the store."""

from gpu_metrics import log
from gpu_metrics.errors import describe
from gpu_metrics.files import to_json, write_atomically
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.sampler.account import Account
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.sampler.publisher import Publisher

MAX_GAP_S = 20.0


class Checkpoints:
    def __init__(self, allocation: Allocation, folder: SamplerFolder) -> None:
        self._job_id = allocation["job"]["id"]
        self._file = folder.checkpoint_file
        self._publisher = (
            Publisher(allocation, allocation["store"]) if allocation["store"] else None
        )
        self._due_s = 0.0
        self._has_warned = False

    def save_if_due(self, account: Account, now_s: float, *, is_requested: bool = False) -> None:
        publisher = self._publisher if self._publisher and self._publisher.is_due(now_s) else None
        if is_requested or now_s >= self._due_s or publisher:
            # A young job is saved at each wake, and an old one pays little.
            self._due_s = now_s + min(now_s / 20, MAX_GAP_S)
            part_json = to_json(account.part(final=False))
            self._write(part_json)
            if publisher:
                publisher.publish(part_json, now_s)

    def save_final(self, account: Account) -> None:
        self._write(to_json(account.part(final=True)))

    def close(self) -> bool:
        """False if a copy to the store is stuck."""
        return self._publisher is None or self._publisher.finish(timeout_s=0.5)

    def _write(self, part_json: bytes) -> None:
        try:
            write_atomically(self._file, part_json, 0o600, sync=False)
        except OSError as error:
            if not self._has_warned:
                log.warn(f"job {self._job_id}: no checkpoint: {describe(error)}")
            self._has_warned = True
