"""A real job goes into a pack and comes out again, in a store that squashes root."""

import pytest

from tests.slurm.site import BRIEF

HOSTS = ("login", "node1")
# `pack_after` cannot be less than a day.
PACK_ALL = (
    "/opt/gpu-metrics/bin/python -c 'import sys; "
    "from gpu_metrics.config.reader import load_settings; "
    "from gpu_metrics.finish.packing import pack_old_runs; "
    'print(pack_old_runs(load_settings()._replace(pack_after_s=-60), "testing", sys.exit))\''
)


@pytest.mark.scales
def test_its_owner_alone_reads_a_packed_job_as_before(cluster, is_thorough):
    if not is_thorough:
        pytest.skip("it runs with --thorough")

    def read():
        words = (f"show {job}_1", f"show {job}", f"show {job}_1 --timeline --format csv")
        return [cluster.run(f"gpu-metrics {each}", "alice") for each in words]

    def files():
        return cluster.run("find /srv/packed.export -name '*.zip' -o -name summary.json").split()

    cluster.run("mkdir -p /srv/packed.export /srv/packed; chown gpustore: /srv/packed.export")
    for host in HOSTS:
        cluster.run("python3 /srv/setup/squashing_fs.py /srv/packed.export /srv/packed", host=host)
    try:
        cluster.configure(store="/srv/packed", store_user="gpustore", pack_after="1d")
        job = cluster.finish("-w node1 --gres=gpu:1 --array=1", BRIEF)
        printed, (summary,) = read(), files()

        assert cluster.run(PACK_ALL) == "1\n"
        (pack,) = files()
        assert read() == printed
        assert cluster.attempt(f"cat {pack} >/dev/null", "bob").returncode == 1

        assert cluster.run("gpu-metrics unpack").startswith("unpacked 1 run of testing\n")
        assert (read(), files()) == (printed, [summary])
        assert cluster.run("find /srv/packed.export ! -user gpustore") == ""
        swept = cluster.attempt("gpu-metrics sweep")
        assert "`pack_after` is not applied" in swept.stderr + "".join(cluster.syslog())
    finally:
        for host in HOSTS:
            cluster.run("umount -l /srv/packed", host=host)
