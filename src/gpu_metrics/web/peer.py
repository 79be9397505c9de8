"""Which user holds the other end of a connection over loopback, by the kernel's word."""

import socket
import struct
from contextlib import suppress

# From linux/netlink.h, linux/sock_diag.h and linux/inet_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST = 4, 20, 1
_HEADER = struct.Struct("=IHHII")
_ANY = 0xFFFFFFFF
_OWNER_AT = _HEADER.size + 64


def peer_uid(address: str, peer_port: int, own_port: int) -> int | None:
    """None if that end has been closed, or the kernel does not say."""
    with (
        suppress(OSError, struct.error),
        socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel,
    ):
        host = socket.inet_aton(address)
        question = (
            struct.pack("=BBxxI", socket.AF_INET, socket.IPPROTO_TCP, _ANY)
            + struct.pack("!HH16s16sIII", peer_port, own_port, host, host, 0, _ANY, _ANY)
        )  # fmt: skip
        length = _HEADER.size + len(question)
        kernel.send(_HEADER.pack(length, _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0) + question)
        answer = kernel.recv(4096)
        if _HEADER.unpack_from(answer)[1] == _SOCK_DIAG_BY_FAMILY:
            uid, inode = struct.unpack_from("=II", answer, _OWNER_AT)
            return int(uid) if inode else None
    return None
