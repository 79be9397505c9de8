"""What an administrator types to dpkg and to rpm, on the test cluster."""

import shutil

NEWER = "99.0"
# Both the launcher and the finisher need it.
ONLY_IN_OLDER = "gpu_metrics.schedulers.slurm.node_state"
PYTHON = "/usr/lib/gpu-metrics/bin/python"


class _Manager:
    def __init__(self, cluster):
        self.cluster = cluster

    def copy_in(self, dist):
        (file,) = dist.glob(f"*.{self.suffix}")
        shutil.copy(file, self.cluster.path("/srv"))
        return f"/srv/{file.name}"

    def install(self, dist):
        return self.cluster.run(f"{self.installing} {self.copy_in(dist)}")


class Deb(_Manager):
    suffix = "deb"
    installing = "dpkg --install"
    verifying = "dpkg --verify gpu-metrics"
    removing = "dpkg --purge gpu-metrics"
    completions_of_zsh = "/usr/share/zsh/vendor-completions"


class Rpm(_Manager):
    """Debian has no database of RPMs, so what the package requires is not checked here."""

    suffix = "rpm"
    installing = "rpm --force-debian --dbpath /srv/rpmdb --upgrade --oldpackage --nodeps"
    verifying = "rpm --dbpath /srv/rpmdb --verify --nodeps gpu-metrics"
    removing = "rpm --force-debian --dbpath /srv/rpmdb --erase gpu-metrics"
    completions_of_zsh = "/usr/share/zsh/site-functions"

    def __init__(self, cluster, python):
        super().__init__(cluster)
        shutil.copytree(python, cluster.path("/opt/python"), symlinks=True)
        cluster.run("ln -s /opt/python/bin/python3.12 /usr/bin/")
        cluster.run("ln -s /opt/python/lib/python3.12 /usr/lib/")
