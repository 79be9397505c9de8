"""JS1: records, packed and unpacked as jobstats' manual describes, without the product's code."""

import base64
import gzip
import json

GIB = 1 << 30


def packed(record):
    content = record if isinstance(record, bytes) else json.dumps(record).encode()
    return "JS1:" + base64.b64encode(gzip.compress(content, mtime=0)).decode()


def unpacked(text):
    assert text.startswith("JS1:H4s")
    return json.loads(gzip.decompress(base64.b64decode(text[4:].strip(), validate=True)))


def node(utils_pct=(), elapsed_s=3600, **changes):
    """It used a quarter of 8 CPUs, half its memory, and 20 of each GPU's 80 GiB."""
    made = {"cpus": 8, "total_time": 2.0 * elapsed_s}
    made |= {"used_memory": 32 * GIB, "total_memory": 64 * GIB}
    if utils_pct:
        made["gpu_utilization"] = dict(utils_pct)
        made["gpu_used_memory"] = dict.fromkeys(utils_pct, 20 * GIB)
        made["gpu_total_memory"] = dict.fromkeys(utils_pct, 80 * GIB)
    return {key: value for key, value in (made | changes).items() if value is not None}


def record(elapsed_s=3600, **nodes):
    gpus = sum(len(each.get("gpu_total_memory", ())) for each in nodes.values())
    return {"nodes": nodes, "total_time": elapsed_s, "gpus": gpus}
