"""Flux's job ids (its RFC 19), and our names for its instances."""

import hashlib
import os
import re
import shutil
import subprocess
from contextlib import suppress

_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_LIMIT = 1 << 63


def as_f58(job_id: int) -> str:
    """With the ASCII prefix, which can be typed and which Flux takes too."""
    rest, digit = divmod(job_id, 58)
    return (as_f58(rest) if rest else "f") + _BASE58[digit]


def decode(text: str) -> int | None:
    """Any encoding. Words and emoji need Flux's tables, so `flux` on PATH, but no instance."""
    job_id = None
    if re.fullmatch(f"[fƒ][{_BASE58}]{{1,11}}", text):
        job_id = sum(_BASE58.index(digit) * 58**n for n, digit in enumerate(text[:0:-1]))
    elif re.fullmatch("[0-9]{1,19}", text):
        job_id = int(text)
    elif re.fullmatch(r"0x[0-9a-fA-F]{1,16}", text):
        job_id = int(text, 16)
    elif dothex := re.fullmatch(r"(?:job\.)?((?:[0-9a-fA-F]{4}\.){3}[0-9a-fA-F]{4})", text):
        job_id = int(dothex[1].replace(".", ""), 16)
    elif re.fullmatch(r"[a-z]+(-+[a-z]+){5}|[^\0-\x7f]{1,24}", text) and shutil.which("flux"):
        with suppress(ValueError, subprocess.SubprocessError):
            command = ["flux", "job", "id", text]
            job_id = int(subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=10))
    return job_id if job_id is not None and job_id < _LIMIT else None


def instance_name(first_host: str, state_folder: str) -> str:
    """Ids are unique for as long as a KVS lasts, and that lives in rank 0's state folder.

    So the name outlasts the restart of a system instance, and differs for each passing one.
    """
    digest = hashlib.sha256(os.fsencode(f"{first_host}:{state_folder}")).hexdigest()
    return f"flux-{first_host}-{digest[:8]}"


def is_instance_name(name: str) -> bool:
    return bool(re.fullmatch(r"flux-.+-[0-9a-f]{8}", name))
