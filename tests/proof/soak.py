"""Runs chaos for a long time, with clients of every route, and requires flat memory.

Each service is spared for a third of the time, so that what it leaks adds up, while the others are
killed and swapped. Its descriptors are counted after every round. The least memory that it has in
the last quarter of its rounds may exceed the most in the second by a megabyte.
"""

import argparse
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path

from tests.e2e.support import Json, serve
from tests.fixtures import write_oracle
from tests.proof import inspection
from tests.proof.chaos import Chaos, compare, small_caches
from tests.proof.inspection import SERVICES

MOST_GROWTH_BYTES = 1 << 20
LEAST_ROUNDS = 4
COMPARED_EACH_ROUND = 20


def draw_request(draw: random.Random) -> tuple[str, Json | None, int]:
    """A route, a body, and the status to expect."""
    text = f"Question {draw.getrandbits(30)}?"
    chat = {"messages": [{"role": "user", "content": text}], "max_tokens": 12}
    chat["stream"] = draw.random() < 0.5
    schema = {"type": "object", "properties": {text: {"type": "integer"}}}
    shaped = {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    requests: list[tuple[str, Json | None, int]] = [
        ("/v1/chat/completions", chat, 200),
        ("/v1/chat/completions", chat | shaped, 200),
        ("/v1/messages", chat, 200),
        # Stored responses would grow for hours before they reach their limit, and hide a leak.
        ("/v1/responses", {"input": text, "max_output_tokens": 16, "store": False}, 200),
        ("/tokenize", {"content": 50 * text}, 200),
        ("/v1/completions", {"prompt": 500 * text}, 400),
        (f"/{draw.getrandbits(30)}", None, 404),
        *((path, None, 200) for path in ("/metrics", "/status", "/experts", "/")),
    ]
    return draw.choice(requests)


@contextmanager
def mixed_client(chaos: Chaos, counts: Counter[str]) -> Iterator[None]:
    """Only the gateway's death excuses a failure."""
    stop, draw, window = (
        threading.Event(),
        random.Random(counts.total()),
        chaos.load.gateway_starting,
    )

    def run() -> None:
        while not stop.wait(0.005):
            (path, body, expected), before = draw_request(draw), window.closed
            try:
                with chaos.server.open(path, body) as reply:
                    text = reply.read(draw.choice([1, None, None]))  # some leave early
                assert reply.status == expected, f"{path} gave {reply.status}: {text!r}"
                counts["requests to other routes"] += 1
            except (AssertionError, OSError, HTTPException):
                if not window.was_open_since(before):
                    raise

    with ThreadPoolExecutor(1) as pool:
        client = pool.submit(run)
        try:
            yield
        finally:
            stop.set()
        client.result()


def growth_bytes(sizes: list[int]) -> int:
    quarter = len(sizes) // 4
    return min(sizes[-quarter:]) - max(sizes[quarter : 2 * quarter])


def run_soak(model: Path, seconds: float, state_dir: Path, each_round: int = 10) -> Counter[str]:
    flags = [*small_caches(model), "--prefill-chunk", "32"]
    flags += ["--state-dir", str(state_dir), "--state-size", "16M"]
    counts: Counter[str] = Counter()
    kept = []
    with serve(model, *flags) as server:
        chaos = Chaos(server, 1)
        chaos.beside_load = lambda: mixed_client(chaos, counts)
        for spared in SERVICES:
            pid, end = server.pid(spared), time.monotonic() + seconds / len(SERVICES)
            assert pid
            sizes: dict[str, list[int]] = {spared: [], "supervisor": []}
            while time.monotonic() < end or len(sizes[spared]) < LEAST_ROUNDS:
                chaos.run_round(chaos.disturbances() + each_round, spared, min(seconds / 900, 2))
                sizes[spared].append(inspection.private_bytes(pid))
                sizes["supervisor"].append(inspection.private_bytes(server.process.pid))
                counts["streams"] += len(chaos.load.answers)
                kept += chaos.load.answers[-COMPARED_EACH_ROUND:]
                chaos.load.answers.clear()
            for name, series in sizes.items():
                print(f"{name}, KiB: {[size >> 10 for size in series]}", file=sys.stderr)
                assert growth_bytes(series) <= MOST_GROWTH_BYTES, f"the {name} grows"
    compare(model, kept)
    return counts + chaos.counts + Counter({"streams compared": len(kept)})


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/soak",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--minutes", type=float, default=45)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_oracle("qwen3_5_moe", Path(folder, "model"))
        counts = run_soak(Path(folder, "model"), 60 * args.minutes, Path(folder, "state"))
    for name, count in sorted(counts.items()):
        print(f"{count:9,}  {name}")


if __name__ == "__main__":
    main()
