"""In the guest: two mounts that share no cache stand for two hosts. Usage: two_hosts.py SCENE."""

import os
import sys
from pathlib import Path
from unittest import mock

from gpu_metrics.base.files import to_json, write_atomically
from gpu_metrics.config.settings import Settings
from gpu_metrics.model import formats
from gpu_metrics.store.access import as_store_owner, has_acl
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.ledger import Ledger, LedgerFile
from gpu_metrics.store.open_runs import PART, OpenRun
from gpu_metrics.store.setup import create_store

ALICE = 1000


def open_runs(store_name):
    for host in ("one", "two"):
        store = Settings(
            store=Path(f"/mnt/{host}/{store_name}"), store_user="gpustore"
        ).store_spec()
        yield OpenRun(UserFolder(store, "site", ALICE), str(os.getpid()), 0)


def ledger_made_elsewhere():
    here, there = open_runs("scenes")
    there.prepare()
    before = LedgerFile(here).read()
    LedgerFile(there).write(Ledger(revision="new"))
    return before, LedgerFile(here).read().revision


def part_after_the_open_run_has_gone():
    here, there = open_runs("scenes")
    here.put("early", PART, b"{}")
    there.remove(["early.part"])
    there.remove_if_empty()
    here.put("late", PART, b"{}")
    return sorted(there.names())


def file_replaced_as_it_is_read():
    here, there = open_runs("scenes")
    there.prepare()
    replacements = [2]

    def read_while_it_is_replaced(path):
        with path.open("rb") as file:
            if replacements:
                record = {"schema": 1, "number": replacements.pop()}
                write_atomically(there.path / "file", to_json(record))
            return file.read()

    with as_store_owner(here.user.store):
        write_atomically(there.path / "file", to_json({"schema": 1, "number": 1}))
        with mock.patch.object(Path, "read_bytes", read_while_it_is_replaced):
            return formats.CLAIM.read(here.path / "file")["number"] in (1, 2)


def acl_and_none():
    here, _ = open_runs("scenes")
    here.prepare()
    with as_store_owner(here.user.store):
        return has_acl(here.user.path), has_acl(here.path)


def groups_in_project_space():
    here, _ = open_runs("project")
    create_store(here.user.store, "gpustore")
    here.put("node", PART, b"{}")
    with as_store_owner(here.user.store):
        return {path.group() for path in (here.user.path, here.path, here.path / "node.part")}


os.umask(0o077)
print(globals()[sys.argv[1]]())
