"""Which container has which GPU, from the kubelet's pod-resources socket."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from gpu_metrics.base.errors import Failure
from gpu_metrics.devices.registry import vendors

TIMEOUT_S = 2
_OPTIONS = [
    # The default, a socket's path, is no host name, and some servers refuse it.
    ("grpc.default_authority", "localhost"),
    ("grpc.max_receive_message_length", 16 << 20),
]
# A GPU that several pods share is listed with a copy's number.
_COPY = re.compile(r"(::|/vgpu)\d+$")


class Container(NamedTuple):
    pod: str
    namespace: str
    container: str


def containers_by_device(socket: Path) -> dict[str, list[Container]]:
    """By the device plugin's id, in lower case."""
    try:
        with grpc.insecure_channel(f"unix:{socket}", _OPTIONS) as channel:
            listed = channel.unary_unary("/v1.PodResourcesLister/List")(b"", timeout=TIMEOUT_S)
        return _decoded(listed)
    except grpc.RpcError as error:
        raise Failure(f"the kubelet does not answer at {socket}: {error.code().name}") from None
    except DecodeError:
        raise Failure(f"{socket} does not answer as a kubelet does") from None


def _decoded(listed: bytes) -> dict[str, list[Container]]:
    """The numbers are those of the fields in the kubelet's podresources/v1/api.proto."""
    domains = tuple(f"{vendor.kubernetes_domain}/" for vendor in vendors())
    found: dict[str, list[Container]] = {}
    for pod in _fields(listed, 1):
        for resources in _fields(pod, 3):
            container = Container(_text(pod, 1), _text(pod, 2), _text(resources, 1))
            device_ids = {
                _COPY.sub("", device_id.decode(errors="replace").lower())
                for devices in _fields(resources, 2)
                if _text(devices, 1).startswith(domains)
                for device_id in _fields(devices, 2)
            }
            for device_id in device_ids:
                found.setdefault(device_id, []).append(container)
    return found


def _fields(message: bytes, number: int) -> list[bytes]:
    fields: Any = UnknownFieldSet(Empty.FromString(message))
    return [f.data for f in fields if f.field_number == number and isinstance(f.data, bytes)]


def _text(message: bytes, number: int) -> str:
    return b"".join(_fields(message, number)).decode(errors="replace")
