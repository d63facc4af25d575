"""An installed instance, as its clients see it."""

import http.client
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tests.e2e.support import PATIENCE_S, Json, wait_until
from tests.e2e.upgrading import CONTEXT, SERVICES

# Sampled, since a random model's greedy answer soon repeats itself whatever its state.
REQUEST = {
    "prompt": list(range(10, 50)),
    "temperature": 1,
    "seed": 7,
    "ignore_eos": True,
    "return_token_ids": True,
}


@dataclass
class Stream:
    """An answer that is too long to end during a test."""

    tokens: list[int] = field(default_factory=list)
    ended: bool = False

    def goes_on(self) -> None:
        enough = len(self.tokens) + 64
        wait_until(lambda: self.ended or len(self.tokens) >= enough, "the stream")
        assert not self.ended, f"the stream broke after {len(self.tokens)} tokens"


@dataclass
class Service:
    port: int = 8080
    key: str = ""
    model: str = "tiny"  # which matters only where there are several

    def send(self, path: str, body: Json | None = None) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        headers = {"Connection": "close", "Authorization": f"Bearer {self.key}"}
        data = json.dumps(body | {"model": self.model}) if body else None
        connection.request("POST" if body else "GET", path, data, headers)
        return connection

    def call(self, path: str, body: Json | None = None) -> Json:
        with self.send(path, body).getresponse() as reply:
            text = reply.read()
        assert reply.status == 200, f"{path} gave {reply.status}: {text[:300]!r}"
        result: Json = json.loads(text)
        return result

    def wait_until_ready(self) -> None:
        wait_until(lambda: self.call("/status")["ready"], "the instance")

    def wait_until_all_is_cached(self) -> None:
        def is_full() -> bool:
            store = self.call("/status")["store"]
            return bool(store["experts_resident"] == store["experts_total"])

        wait_until(is_full, "a full cache")

    def pids(self) -> dict[str, int | None]:
        services = self.call("/status")["services"]
        return {name: (services[name] or {}).get("pid") for name in SERVICES}

    def wait_for_another(self, name: str, pid: int | None) -> None:
        wait_until(lambda: self.pids()[name] not in (None, pid), f"another {name}")

    def bytes_read(self) -> int:
        count: int = self.call("/status")["store"]["bytes_read"]
        return count

    def answer(self, tokens: int) -> list[int]:
        reply = self.call("/v1/completions", REQUEST | {"max_tokens": tokens})
        ids: list[int] = reply["choices"][0]["token_ids"]
        return ids

    @contextmanager
    def stream(self) -> Iterator[Stream]:
        stream, enough = Stream(), threading.Event()
        request = REQUEST | {"max_tokens": CONTEXT - 100, "stream": True}
        reply = self.send("/v1/completions", request).getresponse()
        assert reply.status == 200, reply.read()

        def read() -> None:
            try:
                for line in reply:
                    if enough.is_set():
                        return
                    if line.startswith(b"data: {"):
                        stream.tokens += json.loads(line[6:])["choices"][0]["token_ids"]
            finally:
                stream.ended = True
                reply.close()

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        try:
            stream.goes_on()
            yield stream
        finally:
            enough.set()
        reader.join(PATIENCE_S)
