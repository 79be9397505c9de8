"""The record's text and fields: `JS1:`, and then JSON that is gzipped and put in base64."""

import base64
import gzip
import json
import re
import zlib
from typing import Any, TypedDict, cast

from gpu_metrics.base.errors import Failure

# In lower case too, which is how sacctmgr before 23.02 leaves one.
RECORD = re.compile(r"(?<!\w)(?:JS\d+:|js1:(?=h4s|short|none))\S*", re.ASCII)
PREFIX = "JS1:"
TOO_SHORT, NO_FIGURES = "JS1:Short", "JS1:None"
MAX_TEXT_BYTES = 65535
MAX_JSON_BYTES = 4 << 20
BYTES_PER_MIB = 1 << 20

_NODE_NAME = re.compile(r"\w[\w.-]{0,252}", re.ASCII)
_GPU_KEY = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_TOKEN_KEY = re.compile(r"\w{1,32}", re.ASCII)
_MOST_BYTES = 1 << 50
_MOST_OF_JOB = {"gpus": 1 << 20, "total_time": 1e9}
_MOST_OF_NODE = {
    "cpus": 1 << 20,
    "total_time": 1e14,
    "used_memory": _MOST_BYTES,
    # A cgroup without a limit reports about 2**63.
    "total_memory": 1 << 64,
}
# A mean of floats can land just above 100.
_MOST_OF_GPU = {
    "gpu_utilization": 101,
    "gpu_used_memory": _MOST_BYTES,
    "gpu_total_memory": _MOST_BYTES,
}
_MOST_IN_TOKEN = 1e15


class DamagedRecord(Failure):
    """The message says what is wrong, and quotes nothing from the record."""


class NodeRecord(TypedDict, total=False):
    """Memory is in bytes. A figure that was not measured is absent."""

    cpus: float
    total_time: float  # CPU seconds
    used_memory: float  # the peak
    total_memory: float
    gpu_utilization: dict[str, float]  # the mean, in percent
    gpu_used_memory: dict[str, float]  # the peak
    gpu_total_memory: dict[str, float]


class JobRecord(TypedDict, total=False):
    gpus: float
    total_time: float  # elapsed seconds
    nodes: dict[str, NodeRecord]
    gm1: dict[str, float]  # the pairs of our token, in a record that we wrote


def encoded(record: JobRecord) -> str | None:
    """None if `decoded` would refuse it for its size. The same record gives the same text."""
    content = json.dumps(record, separators=(",", ":")).encode()
    if len(content) > MAX_JSON_BYTES:
        return None
    text = PREFIX + base64.b64encode(gzip.compress(content, mtime=0)).decode()
    return text if len(text) <= MAX_TEXT_BYTES else None


def decoded(text: str) -> JobRecord | None:
    """Of what RECORD has matched. None for the two words that stand for no figures."""
    if text.lower() in (TOO_SHORT.lower(), NO_FIGURES.lower()):
        return None
    if len(text) > MAX_TEXT_BYTES:
        raise DamagedRecord(f"it is longer than {MAX_TEXT_BYTES} characters")
    if text.startswith(PREFIX.lower()):
        raise DamagedRecord("it was put in lower case, as sacctmgr does before Slurm 23.02")
    if not text.startswith(PREFIX):
        raise DamagedRecord("it is of another version than JS1")
    content = _unpacked(text.removeprefix(PREFIX))
    try:
        record = json.loads(content)
    except (ValueError, RecursionError):
        raise DamagedRecord("it does not hold JSON") from None
    _check_job(record)
    return cast(JobRecord, record)


def gpu_keys(node: NodeRecord) -> list[str]:
    """Those in any of its three maps, in the order of their numbers."""
    keys = {key for name in _MOST_OF_GPU for key in cast(Any, node).get(name, ())}
    return sorted(keys, key=lambda key: (len(key), key))


def _unpacked(text: str) -> bytes:
    unpacker = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    try:
        content = unpacker.decompress(base64.b64decode(text, validate=True), MAX_JSON_BYTES + 1)
    except (ValueError, zlib.error):
        raise DamagedRecord("it is not whole gzip in base64") from None
    if len(content) > MAX_JSON_BYTES:
        raise DamagedRecord(f"it unpacks to more than {MAX_JSON_BYTES >> 20} MiB")
    if not unpacker.eof:
        raise DamagedRecord("it is cut short")
    return content


def _check_job(record: Any) -> None:
    if not isinstance(record, dict) or "nodes" not in record:
        raise DamagedRecord("it lists no nodes")
    _check_numbers(record, _MOST_OF_JOB)
    _check_keys(record["nodes"], _NODE_NAME, "list of nodes")
    for node in record["nodes"].values():
        _check_node(node)
    pairs = record.get("gm1", {})
    _check_keys(pairs, _TOKEN_KEY, "gm1")
    for value in pairs.values():
        _check_number(value, _MOST_IN_TOKEN, "gm1")


def _check_node(node: Any) -> None:
    if not isinstance(node, dict):
        raise DamagedRecord("its list of nodes is not valid")
    _check_numbers(node, _MOST_OF_NODE)
    for name, most in _MOST_OF_GPU.items():
        by_gpu = node.get(name, {})
        _check_keys(by_gpu, _GPU_KEY, name)
        for value in by_gpu.values():
            _check_number(value, most, name)
    sizes = node.get("gpu_total_memory", {})
    if any(0 < sizes.get(key, 0) < used for key, used in node.get("gpu_used_memory", {}).items()):
        raise DamagedRecord("it has a GPU use more memory than it has")


def _check_keys(mapping: Any, form: re.Pattern[str], name: str) -> None:
    if not isinstance(mapping, dict) or not all(map(form.fullmatch, mapping)):
        raise DamagedRecord(f"its {name} is not valid")


def _check_numbers(record: dict[str, Any], most_by_name: dict[str, float]) -> None:
    for name, most in most_by_name.items():
        _check_number(record.get(name, 0), most, name)


def _check_number(value: Any, most: float, name: str) -> None:
    if type(value) not in (int, float) or not 0 <= value <= most:
        raise DamagedRecord(f"its {name} is not a possible number")
