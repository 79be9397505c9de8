"""The test cluster, with a store that each host mounts from one file system of its own."""

import shutil
from pathlib import Path

from tests.cluster import Cluster
from tests.cluster.conf_files import ConfFiles
from tests.slurm.extras import SHARDS, SLICES_AND_MPS

EXPORT = "/srv/export"
STORE = "/srv/shared"
STORE_USER = "gpustore"
GPU_NODES = ("node1", "node2", "node3", "wide1", "wide2")
HOSTS = ("login", *GPU_NODES)
_NOTE_REVISION = r"""[/bin/sh, -c, 'grep -o "\"revision\": *\"[^\"]*" >>/srv/log/handed']"""


class SoakCluster(Cluster):
    def __init__(self, job_count, image, is_sharing):
        super().__init__(image=image)
        self._is_sharing = is_sharing
        # Room for all, and little enough to be filled at once.
        self._store_mib = 32 + job_count // 8

    def _boot(self):
        """The nodes, which come later, inherit these mounts."""
        super()._boot()
        options = f"size={self._store_mib}m,mode=755,uid=$(id -u {STORE_USER})"
        self.run(f"mkdir {EXPORT} {STORE}; mount -t tmpfs -o {options} none {EXPORT}")
        self.run(f"mount --bind {EXPORT} {STORE}")

    def _gather_files(self):
        super()._gather_files()
        conf = ConfFiles(self._scratch / "slurm")
        # Slurm's default, where the other tests have it look at every process each second.
        conf.write(conf.changed(["JobAcctGatherFrequency=task=30"], {}))
        if self._is_sharing:
            conf.write(conf.changed(["GresTypes=gpu,shard,mps"], SHARDS | SLICES_AND_MPS))

    def set_up(self):
        self.install(f"--store {STORE} --store-user {STORE_USER}")
        self.configure(
            store=STORE, store_user=STORE_USER, merge_wait="10s", on_summary=_NOTE_REVISION
        )
        shutil.copy(Path(__file__).with_name("work"), self.path("/usr/local/bin"))
        self.run("cd /srv/log; touch work handed; chmod 666 work handed")
