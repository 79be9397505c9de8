"""A site's command that never ends."""

import getpass
import time

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish import handover
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.open_runs import OpenRun
from tests.scenes import gpu, store


def test_it_is_killed_with_its_children_and_the_summary_stays_owed(tmp_path, monkeypatch):
    monkeypatch.setattr(handover, "TIMEOUT_S", 0.3)
    store(tmp_path, [gpu((60, 50))])
    command = ("/bin/sh", "-c", f"(sleep 1; touch {tmp_path}/survivor) & wait")
    settings = Settings(store=tmp_path, store_user=getpass.getuser(), on_summary=command)
    open_run = OpenRun(UserFolder(settings.store_spec(), "c", 0), "7", 0)
    open_run.prepare()
    open_run.mark(handover.UNSENT)
    assert "was killed after 0.3 s" in handover.hand_over(open_run, settings)
    time.sleep(1.2)
    assert (open_run.names(), (tmp_path / "survivor").exists()) == ({handover.UNSENT}, False)
