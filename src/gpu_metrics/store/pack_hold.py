"""The file by which `unpack` keeps every host's sweep from packing a cluster's runs again."""

import os
from pathlib import Path

from gpu_metrics.base.files import to_json, write_atomically
from gpu_metrics.base.nfs import revalidate
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.layout import file_name


def hold_file(store: StoreSpec, cluster: str) -> Path:
    return Path(store["root"], file_name(cluster), ".unpacked")


def hold_packing(store: StoreSpec, cluster: str) -> None:
    with as_store_owner(store):
        record = {"schema": formats.PACKING_HOLD.version}
        write_atomically(hold_file(store, cluster), to_json(record))


def is_packing_held(store: StoreSpec, cluster: str) -> bool:
    """By opening it and its folder, which makes NFS ask its server."""
    file = hold_file(store, cluster)
    with as_store_owner(store):
        revalidate(file.parent)
        try:
            os.close(os.open(file, os.O_RDONLY))
        except FileNotFoundError:
            return False
    return True


def held_line(store: StoreSpec, cluster: str) -> str:
    return (
        f"`pack_after` is not applied to {cluster}, since `gpu-metrics unpack` was run; "
        f"to pack again, delete {hold_file(store, cluster)}"
    )
