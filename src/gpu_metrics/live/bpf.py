"""Pinned BPF maps, through libbpf."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base.errors import Failure

ARRAY, LRU_HASH = 2, 9
# The start of the kernel's bpf_map_info: type, id, key size, value size and entries.
_INFO = struct.Struct("=IIIII")
_MAX_NAME_BYTES = 15


class Shape(NamedTuple):
    kind: int
    key_bytes: int
    value_bytes: int
    entries: int


class Map:
    def __init__(self, descriptor: int, pin: Path, shape: Shape) -> None:
        self._descriptor, self._pin, self._shape = descriptor, pin, shape

    @classmethod
    def open(cls, pin: Path, shape: Shape) -> "Map":
        descriptor = _call(pin, "bpf_obj_get", os.fsencode(pin))
        info, size = ctypes.create_string_buffer(_INFO.size), ctypes.c_uint32(_INFO.size)
        _call(pin, "bpf_obj_get_info_by_fd", descriptor, info, ctypes.byref(size))
        kind, _, *sizes = _INFO.unpack(info.raw)
        if Shape(kind, *sizes) != shape:
            os.close(descriptor)
            raise Failure(f"{pin} has another layout than Inspektor Gadget's; remove it")
        return cls(descriptor, pin, shape)

    @classmethod
    def create(cls, pin: Path, shape: Shape) -> "Map":
        name = pin.name.encode()[:_MAX_NAME_BYTES]
        descriptor = _call(pin, "bpf_map_create", shape.kind, name, *shape[1:], None)
        _call(pin, "bpf_obj_pin", descriptor, os.fsencode(pin))
        return cls(descriptor, pin, shape)

    def put(self, key: int, value: bytes) -> None:
        flags = ctypes.c_uint64(0)
        _call(self._pin, "bpf_map_update_elem", self._descriptor, self._key(key), value, flags)

    def get(self, key: int) -> bytes | None:
        value = ctypes.create_string_buffer(self._shape.value_bytes)
        return value.raw if self._finds("bpf_map_lookup_elem", self._key(key), value) else None

    def remove(self, key: int) -> None:
        self._finds("bpf_map_delete_elem", self._key(key))

    def __iter__(self) -> Iterator[int]:
        key, following = None, ctypes.create_string_buffer(self._shape.key_bytes)
        # The walk starts over if its key is removed meanwhile, so it needs an end.
        for _ in range(2 * self._shape.entries):
            if not self._finds("bpf_map_get_next_key", key, following):
                return
            key = following.raw
            yield int.from_bytes(key, "little")

    def close(self) -> None:
        os.close(self._descriptor)

    def _key(self, key: int) -> bytes:
        return key.to_bytes(self._shape.key_bytes, "little")

    def _finds(self, function: str, *arguments: object) -> bool:
        try:
            _call(self._pin, function, self._descriptor, *arguments)
        except FileNotFoundError:
            return False
        return True


@cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libbpf.so.1")
    except OSError:
        raise Failure("libbpf.so.1 was not found: install libbpf 1.0 or later") from None


def _call(pin: Path, function: str, *arguments: object) -> int:
    result: int = getattr(_library(), function)(*arguments)
    if -result in (errno.EPERM, errno.EACCES):
        raise Failure(f"{pin}: no permission to use BPF maps; run this as root")
    if result < 0:
        raise OSError(-result, os.strerror(-result), str(pin))
    return result
