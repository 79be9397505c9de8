"""Runs of two GPUs in the test's store, whose names hold markup, and the policy's word on them."""

import os
import re
import time
from html import unescape

from gpu_metrics.base.files import to_json
from gpu_metrics.model.identity import RunKey
from gpu_metrics.store.notices import RunNotices
from gpu_metrics.store.open_runs import CHECKPOINT, OpenRun
from tests.scenes import HOUR, gpu, run_of

NAME = '</script><img src=x onerror="alert(1)"> & co'
SEEN = "Both of its GPUs had been <idle> for 2 h."
START = int(time.time()) - HOUR


def _run(raw_id, util_pct, held_s, restart=0, **facts):
    job = {"scheduler": "slurm", "cluster": "c", "id": raw_id, "restart": restart}
    gpus = [gpu((held_s, util_pct + apart)) for apart in (-10, 10)]
    return run_of(gpus, job=job | {"uid": os.getuid()}, **{"name": NAME, "start": START} | facts)


def finish(stores, raw_id, util_pct=50, held_s=HOUR, earlier_runs=(), **facts):
    stores.keep(*_run(raw_id, util_pct, held_s, **facts), earlier_runs=list(earlier_runs))


def publish(stores, raw_id, util_pct=50, held_s=HOUR):
    """As a running job's node does."""
    (part,), _ = _run(raw_id, util_pct, held_s, final=False)
    OpenRun(stores.folder("c"), raw_id, 0).put(part["node"], CHECKPOINT, to_json(part))


def notices(stores, raw_id):
    key = RunKey(raw_id, os.getuid(), 0, None, START, None)
    return RunNotices(stores.settings.store_for_reading(), "c", key)


def warn(stores, raw_id):
    now = time.time()
    notice = {"stage": "warned", "cause": "idle", "seen": SEEN, "issued_at": now - 60}
    notices(stores, raw_id).write(notice | {"cancel_at": now + 25 * 60 + 55})


def form_of(html, form_id):
    """Its address, and its hidden fields."""
    form = re.search(f'(?s)<form id="{form_id}".*?</form>', html)[0]
    fields = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form)
    return unescape(re.search(r'action="([^"]+)"', form)[1]), dict(fields)


def words_of(html):
    text = re.sub(r"(?s)<(script|style)\b.*?</\1>|<[^>]*>", " ", html)
    return " ".join(unescape(text).split())
