"""Values as sacct and squeue print them."""

import re

from gpu_metrics.model import hostlist

_MIB_PER = {"": 2**-20, "K": 2**-10, "M": 1, "G": 2**10, "T": 2**20, "P": 2**30}


def epoch(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def seconds(text: str) -> float | None:
    """[[DAYS-]HOURS:]MINUTES:SECONDS[.FRACTION]"""
    found = re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+(?:\.\d+)?)", text)
    if not found:
        return None
    days, hours, minutes, rest = (float(number or 0) for number in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + rest


def state(text: str) -> str:
    """Without the rest of `CANCELLED by 1001`."""
    return text.partition(" ")[0]


def tres(text: str) -> dict[str, str]:
    return dict(re.findall(r"([^,=]+)=([^,]*)", text))


def gpus(counts: dict[str, str]) -> int:
    """A site may track the total, each Type, or both."""
    typed = (int(count) for name, count in counts.items() if name.startswith("gres/gpu:"))
    return int(counts["gres/gpu"]) if "gres/gpu" in counts else sum(typed)


def mib(text: str) -> float | None:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGTP]?)", text)
    return round(float(found[1]) * _MIB_PER[found[2]], 1) if found else None


def whole_mib(text: str) -> int | None:
    size_mib = mib(text)
    return None if size_mib is None else round(size_mib)


def amount(text: str, base: int) -> float | None:
    """A number with K, M or the like after it, in its plain unit."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGTP]?)", text)
    return float(found[1]) * float(base ** " KMGTP".index(found[2] or " ")) if found else None


def count(text: str) -> int | None:
    """Of a range such as 2-4, the least."""
    number = amount(text.partition("-")[0].rstrip("+"), 1024)
    return None if number is None else round(number)


def gres_gpus(text: str) -> int:
    """In `gpu:a100:2(S:0-1),shard:8`, `gres:gpu:2`, `gres/gpu=2` or `gres/gpu`."""
    items = [re.split("[:=]", item) for item in re.sub(r"gres[:/]|\([^)]*\)", "", text).split(",")]
    counts = (amount(item[-1], 1024) for item in items if item[0] == "gpu")
    return sum(1 if count is None else round(count) for count in counts)


def hosts(text: str) -> list[str] | None:
    return None if text in ("", "(null)", "None assigned") else hostlist.expand(text)
