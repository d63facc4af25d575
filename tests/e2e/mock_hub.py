"""The part of the Hugging Face hub that a download uses, on loopback, with faults to switch on."""

import hashlib
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "org/repo"
PAGE_FILES = 4


def is_large(name: str) -> bool:
    return name.endswith((".safetensors", ".gguf"))


def hash_of(name: str, data: bytes) -> str:
    if is_large(name):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@dataclass
class Request:
    path: str
    to_storage: bool
    authorization: str | None
    first_byte: int
    end_byte: int | None

    @property
    def name(self) -> str:
        return self.path.removeprefix(f"/{REPO}/resolve/").partition("/")[2]


@dataclass
class Hub:
    """Large files are redirected to storage on another port, as the real hub's are."""

    url: str = ""
    storage_url: str = ""
    commit: str = "a" * 40
    files: dict[str, bytes] = field(default_factory=dict)
    requests: list[Request] = field(default_factory=list)

    token: str | None = None  # required, if set
    listed: dict[str, dict[str, Any]] = field(default_factory=dict)  # over a file's true entry
    served: dict[str, bytes] = field(default_factory=dict)  # instead of a file's true bytes
    rate_limits: list[str] = field(default_factory=list)  # the next replies are 429, with these
    honours_ranges: bool = True
    declares_lengths: bool = True
    intrusions: list[tuple[int, bytes]] = field(default_factory=list)  # storage's next replies
    cuts: list[int] = field(default_factory=list)  # storage's next replies end after these lengths
    may_cut: threading.Event | None = None  # a cut reply hangs until this is set

    def entry(self, name: str) -> dict[str, Any]:
        data = self.files[name]
        entry = {"type": "file", "path": name, "size": len(data), "oid": hash_of("", data)}
        if is_large(name):
            entry["lfs"] = {"oid": hash_of(name, data), "size": len(data), "pointerSize": 130}
        return entry | self.listed.get(name, {})

    def offsets(self) -> list[int]:
        """Where each download of a large file began."""
        return [request.first_byte for request in self.requests if request.to_storage]

    def bytes_asked(self) -> int:
        """Of the large files."""
        return sum(
            (each.end_byte or len(self.files[each.name])) - each.first_byte
            for each in self.requests
            if each.to_storage
        )


class Server(ThreadingHTTPServer):
    request_queue_size = 64  # a connection that finds it full waits for a second

    def __init__(self, hub: Hub) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub = hub
        self.url = f"http://127.0.0.1:{self.server_port}"


class Handler(BaseHTTPRequestHandler):
    server: Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def reply(self, status: int, body: bytes = b"", cut: int | None = None, **headers: str) -> None:
        self.send_response(status)
        for name, value in {"Content_Length": str(len(body)), **headers}.items():
            if name != "Content_Length" or self.server.hub.declares_lengths:
                self.send_header(name.replace("_", "-"), value)
        with suppress(ConnectionError):
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body[:cut])
        if cut is not None and self.server.hub.may_cut:
            self.server.hub.may_cut.wait()

    def list_files(self, start: int) -> None:
        hub = self.server.hub
        entries = [{"type": "directory", "path": "folder", "oid": "0" * 40, "size": 0}]
        entries += map(hub.entry, hub.files)
        end = start + PAGE_FILES
        link = f'<{hub.url}{urlsplit(self.path).path}?recursive=true&cursor={end}>; rel="next"'
        page = json.dumps(entries[start:end]).encode()
        self.reply(200, page, Link=link if end < len(entries) else "")

    def send_file(self, name: str, request: Request) -> None:
        hub = self.server.hub
        data = hub.served.get(name, hub.files[name])
        etag = f'"{hash_of(name, hub.files[name])}"'
        if is_large(name) and not request.to_storage and self.command == "GET":
            self.reply(302, b"moved", Location=hub.storage_url + self.path)
            return
        if request.to_storage and hub.intrusions:
            self.reply(*hub.intrusions.pop(0))
            return
        cut = hub.cuts.pop(0) if request.to_storage and hub.cuts else None
        if (request.first_byte or request.end_byte) and hub.honours_ranges:
            span = f"bytes {request.first_byte}-{(request.end_byte or len(data)) - 1}/{len(data)}"
            self.reply(206, data[request.first_byte : request.end_byte], cut, Content_Range=span)
        else:
            self.reply(200, data, cut, ETag=etag, X_Repo_Commit=hub.commit)

    def do_GET(self) -> None:
        hub, url = self.server.hub, urlsplit(self.path)
        first, last = self.headers.get("Range", "0-").removeprefix("bytes=").split("-")
        request = Request(
            unquote(url.path),
            self.server.url == hub.storage_url,
            self.headers["Authorization"],
            int(first),
            int(last) + 1 if last else None,
        )
        hub.requests.append(request)
        if hub.token and not request.to_storage and request.authorization != f"Bearer {hub.token}":
            self.reply(401)
        elif hub.rate_limits:
            self.reply(429, RateLimit=hub.rate_limits.pop(0))
        elif request.path == f"/api/models/{REPO}/revision/main":
            self.reply(200, json.dumps({"sha": hub.commit}).encode())
        elif request.path == f"/api/models/{REPO}/tree/{hub.commit}":
            self.list_files(int(parse_qs(url.query).get("cursor", ["0"])[0]))
        elif request.name in hub.files:
            self.send_file(request.name, request)
        else:
            self.reply(404)

    do_HEAD = do_GET


@contextmanager
def running_hub() -> Iterator[Hub]:
    hub = Hub()
    with Server(hub) as front, Server(hub) as storage:
        hub.url, hub.storage_url = front.url, storage.url
        for server in (front, storage):
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            if hub.may_cut:
                hub.may_cut.set()
            front.shutdown()
            storage.shutdown()
