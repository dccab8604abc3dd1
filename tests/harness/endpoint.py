"""An HTTP server on loopback that records the requests of an `http` sink."""

import contextlib
import socket
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self

from harness.servers import find_free_port

# A status, headers and a body.
Response = tuple[int, dict[str, str], str]
ACCEPTED: Response = (200, {}, "")


@dataclass
class Request:
    path: str
    # The names are in lower case.
    headers: dict[str, str]
    body: bytes
    time: float = field(default_factory=time.monotonic)


class Endpoint:
    """Answers each request with `respond`, and applies an accepted one once for each idempotency key."""

    def __init__(self, certificate_and_key: tuple[Path, Path] | None = None) -> None:
        self.port, self.certificate_and_key = find_free_port("127.0.0.1"), certificate_and_key
        self.url = f"{'https' if certificate_and_key else 'http'}://127.0.0.1:{self.port}"
        self.respond: Callable[[Request], Response] = lambda _: ACCEPTED
        self.requests: list[Request] = []
        self.applied: dict[str, bytes] = {}
        self.connections: list[socket.socket] = []

    def start(self) -> None:
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def handle(self) -> None:
                endpoint.connections.append(self.connection)
                with contextlib.suppress(OSError):
                    super().handle()

            def do_POST(self) -> None:
                length = int(self.headers["Content-Length"])
                headers = {name.lower(): value for name, value in self.headers.items()}
                request = Request(self.path, headers, self.rfile.read(length))
                if len(request.body) < length:
                    raise ConnectionResetError
                endpoint.requests.append(request)
                status, headers, body = endpoint.respond(request)
                if status == 200:
                    endpoint.applied.setdefault(request.headers["idempotency-key"], request.body)
                self.send_response_only(status)
                for name, value in (headers | {"Content-Length": str(len(body))}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body.encode())

        self.server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self.server.socket.listen(128)
        if self.certificate_and_key:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self.certificate_and_key)
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def kill(self) -> None:
        self.server.shutdown()
        self.server.server_close()
        while self.connections:
            with contextlib.suppress(OSError):
                self.connections.pop().shutdown(socket.SHUT_RDWR)

    def list_bodies(self) -> list[bytes]:
        """Returns the bodies that were applied, in order."""
        return list(self.applied.values())

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
