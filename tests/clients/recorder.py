"""Stands between a client and Larder, changes nothing, and notes what is posted."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.e2e.support import Json, Server


@dataclass
class Call:
    path: str
    body: Json
    status: int
    reply: bytes = b""


@contextmanager
def recorded(server: Server) -> Iterator[tuple[str, list[Call]]]:
    """The address for the client, and its calls so far."""
    calls: list[Call] = []

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self, body: bytes | None = None) -> None:
            key = {"Authorization": self.headers.get("Authorization", "")}
            with server.open(self.path, body, **key) as reply:
                call = Call(self.path, json.loads(body or "{}"), reply.status)
                if body:
                    calls.append(call)
                self.send_response_only(reply.status)
                self.send_header("Content-Type", reply.headers["Content-Type"])
                self.end_headers()
                while part := reply.read1():
                    call.reply += part
                    self.wfile.write(part)

        def do_POST(self) -> None:
            self.do_GET(self.rfile.read(int(self.headers["Content-Length"])))

    class Listener(ThreadingHTTPServer):
        request_queue_size = 1024  # a document's chunks come all at once

    with Listener(("127.0.0.1", 0), Relay) as listener:
        threading.Thread(target=listener.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}", calls
        finally:
            listener.shutdown()
