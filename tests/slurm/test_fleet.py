"""`gpu-metrics fleet`, with real accounting and real users."""

import csv

import pytest


@pytest.mark.scales
def test_a_reader_sees_everybody_and_others_only_themselves(cluster, is_thorough):
    if not is_thorough:
        pytest.skip("it runs with --thorough")

    def users_in(folder, reader):
        rows = csv.DictReader(cluster.run(f"cat {folder}/users.csv", reader).splitlines())
        return {row["user"]: row for row in rows}

    cluster.configure(readers="helpdesk")
    since = cluster.run("sleep 1; date +%FT%T").strip()
    measured = cluster.submit("--gres=gpu:1", "gpu-load 3 50", "alice")
    opted_out = cluster.submit("--gres=gpu:2 --gpu-metrics=off", "sleep 2", "bob")
    cluster.settle(f"{measured},{opted_out}")
    cluster.run(f"gpu-metrics fleet --since {since} --output /srv/fleet")
    cluster.run(f"gpu-metrics fleet --since {since} --output /tmp/bobs-fleet", "bob")

    users = users_in("/srv/fleet", "carol")
    (elapsed_s,) = cluster.sacct(opted_out, "ElapsedRaw")
    assert list(users) == ["alice", "bob"]
    assert float(users["alice"]["unused_gpu_hours"]) > 0
    assert (users["bob"]["unused_gpu_hours"], users["bob"]["all_jobs_seen"]) == ("", "true")
    unmeasured_s = 3600 * float(users["bob"]["unmeasured_gpu_hours"])
    assert unmeasured_s == pytest.approx(2 * int(elapsed_s), abs=0.01)
    assert cluster.attempt("cat /srv/fleet/index.html", "bob").returncode
    assert list(users_in("/tmp/bobs-fleet", "bob")) == ["bob"]
    assert cluster.attempt("grep -r alice /tmp/bobs-fleet").returncode == 1
