"""A TCP server on an IPv4 or IPv6 address, with a thread for each client."""

import socket
import socketserver
import threading

from gpu_metrics.base.errors import Failure, describe


class ThreadedServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(
        self, host: str, port: int, handler: type[socketserver.BaseRequestHandler]
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), handler)
        except (OSError, TypeError) as error:  # the latter is for a name that cannot be encoded
            raise Failure(f"cannot listen on {host}, port {port}: {describe(error)}") from None

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, daemon=True).start()
