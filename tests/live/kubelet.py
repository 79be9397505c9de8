"""A gRPC server with the kubelet's List call, encoded by protobuf itself."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from google.protobuf import descriptor_pb2, message_factory

# Each message's fields, numbered from 1. A * marks a list.
MESSAGES = {
    "Response": ["pods *Pod"],
    "Pod": ["name string", "namespace string", "containers *Container"],
    "Container": ["name string", "devices *Devices", "cpu_ids *int64"],
    "Devices": ["resource_name string", "device_ids *string"],
}


def _response_class():
    file = descriptor_pb2.FileDescriptorProto(name="pods.proto", syntax="proto3")
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(map(str.split, fields), 1):
            added = message.field.add(name=field, number=number, label=3 if "*" in kind else 1)
            if (kind := kind.lstrip("*")) in MESSAGES:
                added.type, added.type_name = added.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = getattr(added, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])["Response"]


@contextmanager
def serving(socket, pods):
    """`pods` maps a pod's name to its resource and device ids."""
    response = _response_class()()
    for name, (resource, ids) in pods.items():
        pod = response.pods.add(name=name, namespace="team")
        pod.containers.add(name="sidecar")
        container = pod.containers.add(name="main", cpu_ids=[1, 2])
        container.devices.add(resource_name=resource, device_ids=ids)
    methods = {"List": grpc.unary_unary_rpc_method_handler(lambda *_: response.SerializeToString())}
    handler = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    try:
        yield
    finally:
        server.stop(0).wait()
