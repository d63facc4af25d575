"""What the tests of several models share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.e2e.support import GREEDY, Json, Server


def complete(server: Server, model: str, tokens: list[int], new_tokens: int = 4) -> Json:
    body = GREEDY | {"model": model, "prompt": tokens, "max_tokens": new_tokens, "logprobs": 1}
    return server.call("/v1/completions", body)


def models(server: Server) -> dict[str, Json]:
    return {each["id"]: each for each in server.call("/status")["models"]}


def loaded(server: Server) -> list[str]:
    return sorted(name for name, each in models(server).items() if each["state"] != "unloaded")


def descendants(pid: int) -> list[int]:
    """The process itself is the first."""
    found = [pid]
    for each in found:
        with suppress(OSError):
            found += map(int, Path(f"/proc/{each}/task/{each}/children").read_text().split())
    return found


@dataclass
class Gauge:
    """The memory of a server's processes, and of the segments that any of them has made."""

    pid: int
    makers: set[int] = field(default_factory=set)
    most_segment_bytes: int = 0
    most_bytes: int = 0

    def segment_bytes(self) -> int:
        self.makers.update(descendants(self.pid))
        head, *rows = (line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines())
        maker, taken = head.index("cpid"), head.index("rss")
        return sum(int(row[taken]) for row in rows if int(row[maker]) in self.makers)

    def read(self) -> None:
        total = self.segment_bytes()
        self.most_segment_bytes = max(self.most_segment_bytes, total)
        for pid in descendants(self.pid):
            with suppress(OSError):
                lines = map(str.split, Path(f"/proc/{pid}/status").read_text().splitlines())
                total += sum(int(x[1]) << 10 for x in lines if x[0] in ("RssAnon:", "VmPTE:"))
        self.most_bytes = max(self.most_bytes, total)


@contextmanager
def gauged(server: Server) -> Iterator[Gauge]:
    gauge, done = Gauge(server.process.pid), threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            gauge.read()

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield gauge
    finally:
        done.set()
        thread.join()
