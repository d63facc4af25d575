"""An upgrade to a release that is still to come, and back, under 16 streams."""

import itertools
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tests.e2e.support import BIN, Server, wait_until
from tests.fixtures import oracle_model
from tests.fixtures.folder import write_folder
from tests.proof.answers import Answer, Ending, ask

SERVICES = ("loader", "compute", "gateway")
SUCCESSOR = BIN.parent / "tests/successor"
STREAMS = 16
CONTEXT = 65536
MOST_PAUSE_S = 0.25
# The reference kernels are slow enough for a stream to outlast a test without growing long.
SETTINGS = {"isa": "reference", "threads": "1", "memory": "1G", "parallel": str(STREAMS)}
FLAGS = [f"--{name}={value}" for name, value in SETTINGS.items()]


def write_long_model(folder: Path) -> Path:
    """A tiny one with a long context."""
    config, tensors = oracle_model("qwen3_moe")
    config["max_position_embeddings"] = CONTEXT
    config["rope_parameters"] = {"rope_type": "default", "rope_theta": 10000.0}
    write_folder(folder, config, tensors)
    return folder


def install_successor(folder: Path, *, other_numerics: bool = True) -> Path:
    """Its messages have a field more, and its bookkeeping has another layout."""
    folder.mkdir(parents=True)
    for service in SERVICES:
        shutil.copy(SUCCESSOR / f"larder-{service}", folder)
    if not other_numerics:
        shutil.copy(SUCCESSOR / "larder-compute-of-same-numerics", folder / "larder-compute")
    return folder


class Streams:
    def __init__(self, count: int) -> None:
        self.times: list[list[float]] = [[] for _ in range(count)]
        self.answers: list[Answer] = []
        self.enough = threading.Event()

    def read(self, server: Server, number: int) -> None:
        def go_on(_: Answer) -> bool:
            self.times[number].append(time.monotonic())
            return not self.enough.is_set()

        request = {"prompt": list(range(10, 30 + number)), "temperature": 1, "seed": number}
        self.answers.append(ask(server, request | {"max_tokens": CONTEXT // 2}, go_on))

    def go_on(self) -> None:
        wanted = [len(times) + 8 for times in self.times]

        def all_have() -> bool:
            assert not self.answers, f"a stream has ended: {self.answers[0].error}"
            return all(len(t) >= count for t, count in zip(self.times, wanted, strict=True))

        wait_until(all_have, "the streams")

    def pause_during(self, event: Callable[[], object]) -> float:
        """The longest of any stream."""
        self.go_on()
        firsts = [len(times) - 1 for times in self.times]
        event()
        self.go_on()
        return max(
            after - before
            for times, first in zip(self.times, firsts, strict=True)
            for before, after in itertools.pairwise(times[first:])
        )


@contextmanager
def streaming(server: Server, count: int = STREAMS) -> Iterator[Streams]:
    """None may end or be cut."""
    streams = Streams(count)
    with ThreadPoolExecutor(count) as pool:
        readers = [pool.submit(streams.read, server, number) for number in range(count)]
        try:
            streams.go_on()
            yield streams
        finally:
            streams.enough.set()
    for reader in readers:
        reader.result()
    assert all(answer.ending is Ending.ABANDONED for answer in streams.answers), streams.answers


@contextmanager
def never_refused(server: Server) -> Iterator[None]:
    """New connections come all the while."""
    over = threading.Event()

    def knock() -> None:
        while not over.wait(0.005):
            server.call("/health")

    with ThreadPoolExecutor(1) as pool:
        knocker = pool.submit(knock)
        try:
            yield
        finally:
            over.set()
    knocker.result()


def check_answers(calm: Server, answers: list[Answer]) -> None:
    def check(answer: Answer) -> None:
        whole = ask(calm, answer.request | {"max_tokens": len(answer.tokens)})
        assert answer.tokens and answer.agrees_with(whole)

    with ThreadPoolExecutor(STREAMS) as pool:
        list(pool.map(check, answers))


def upgrade_and_roll_back(
    server: Server, upgrade: Callable[[str], object], program_of: Callable[[int], str], home: str
) -> list[Answer]:
    """`home` has install_successor()'s folders `other` and `same`. An empty folder is the first."""

    def pids() -> list[int]:
        return [server.pid(service) or 0 for service in SERVICES]

    def step(folder: str) -> float:
        before = pids()
        pause_s = streams.pause_during(lambda: upgrade(folder))
        assert not set(pids()) & set(before)
        expected = [f"{folder}/larder-{service}" for service in SERVICES] if folder else first
        assert [program_of(pid) for pid in pids()] == expected
        return pause_s

    def is_full() -> bool:
        return bool(server.store()["experts_resident"] == server.store()["experts_total"])

    first = [program_of(pid) for pid in pids()]
    with streaming(server) as streams, never_refused(server):
        wait_until(is_full, "a full cache")
        bytes_read = server.store()["bytes_read"]
        pauses_s = [step(folder) for folder in (f"{home}/same", "")]
        recomputed_s = [step(folder) for folder in (f"{home}/other", "")]
        assert is_full() and server.store()["bytes_read"] == bytes_read
        assert set(server.call("/status")["restarts"].values()) == {0}
    print(f"the longest pauses: {pauses_s} s, and with recomputing {recomputed_s} s")
    # Beside other tests, or under sanitizers, a time says nothing.
    is_sanitized = "\nLARDER_SANITIZE:STRING=\n" not in (BIN.parent / "CMakeCache.txt").read_text()
    if "PYTEST_XDIST_WORKER" not in os.environ and not is_sanitized:
        assert max(pauses_s) < MOST_PAUSE_S
    return streams.answers
