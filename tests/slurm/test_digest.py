"""The digest of real jobs, under the little environment that a timer has."""

import time

import pytest

from tests.mail_hosts import body, parsed

SENDMAIL = '#!/bin/sh\nfor to; do :; done\ncat > "/srv/digests/$to.$$"\n'


@pytest.mark.scales
def test_the_owner_of_an_unused_gpu_is_mailed_once(cluster, is_thorough):
    if not is_thorough:
        pytest.skip("it runs with --thorough")
    cluster.run("mkdir /srv/digests")
    cluster.path("/srv/sendmail").write_text(SENDMAIL)
    since = cluster.run("chmod 755 /srv/sendmail; date +%FT%T").strip()
    cluster.configure(advice_after="1s", sendmail="/srv/sendmail")
    wasteful = cluster.submit("--gres=gpu:2 -J half", "gpu-load 12 90,0")
    unmeasured = cluster.submit("--gres=gpu:2 --gpu-metrics=off", "sleep 5", "bob")
    cluster.settle(f"{wasteful},{unmeasured}")
    time.sleep(1.01 - time.time() % 1)
    digest = f"gpu-metrics digest --since {since} --min-hours 0"
    for _ in range(2):
        print(cluster.run(f"env -i PATH=/usr/local/bin:/usr/bin:/bin {digest}"))
    refused = cluster.attempt(f"{digest} --output /tmp/mails", "bob")
    files = sorted(cluster.path("/srv/digests").iterdir())
    assert [file.stem for file in files] == ["alice", "root"]
    text, ranking = (body(parsed(file.read_bytes())) for file in files)
    print(text, ranking)
    assert f'Job {wasteful} "half"' in text
    assert "--gres=gpu:1" in text
    assert "counts against nobody" in " ".join(ranking.split())
    assert "you may read only your own jobs" in refused.stderr
