"""An HTTP server on loopback whose responses are JSON."""

import base64
import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from harness import Json


@dataclass
class JsonRequest:
    path: str
    # Empty for a GET.
    body: bytes
    # The `USER:PASSWORD` of basic authentication.
    credentials: str


class JsonServer:
    def __init__(self, respond: Callable[[JsonRequest], tuple[int, Json]]) -> None:
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                credentials = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
                status, response = respond(JsonRequest(self.path, body, credentials.decode()))
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(response).encode())

            def do_POST(self) -> None:
                self.do_GET()

            def log_message(self, *_: object) -> None:
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.server.shutdown()
        self.server.server_close()
