"""Times what a swap, an upgrade, a crash and a full stop cost. From the repository's root:

python -m tests.compare.continuity MODEL [pauses] [turns] [interleaving]
"""

import argparse
import itertools
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tests.compare.engines import drop_from_page_cache
from tests.e2e import support
from tests.e2e.continuity import swap
from tests.e2e.support import BIN, GREEDY, Server, larder, serve
from tests.e2e.upgrading import install_successor

ROUNDS = 10
FIRST_TURN_TOKENS = 4000
QUESTION_TOKENS = 32
IN_RAM = ("--expert-cache", "100%", "--context", "4608", "--log-level", "warning")


def words(seed: int, count: int) -> list[int]:
    return random.Random(seed).choices(range(300, 30000), k=count)


def must_swap(server: Server) -> None:
    if (result := swap(server)).returncode != 0:
        sys.exit(result.stderr)


def must_run(verb: str, flags: Iterator[str], server: Server) -> None:
    result = larder(verb, "--instance", server.instance, next(flags))
    if result.returncode != 0:
        sys.exit(result.stderr)


def kill_compute(server: Server) -> None:
    pid = server.pid("compute")
    assert pid
    os.kill(pid, signal.SIGKILL)


def stream(server: Server, disturb: Callable[[], object]) -> tuple[list[int], list[float]]:
    """Tokens until ten after the disturbance, and the gaps between them from its start, in ms."""
    body = GREEDY | {"prompt": words(0, 64), "max_tokens": 4000, "temperature": 1, "seed": 1}
    ids: list[int] = []
    arrivals = []
    with ThreadPoolExecutor(1) as pool:
        chunks = server.stream("/v1/completions", body)

        def take() -> None:
            ids.extend(next(chunks)["choices"][0]["token_ids"])
            arrivals.append(time.monotonic())

        for _ in range(5):
            take()
        disturbance = pool.submit(disturb)
        while not disturbance.done():
            take()
        for _ in range(10):
            take()
        disturbance.result()
    return ids, [1000 * (after - before) for before, after in itertools.pairwise(arrivals[4:])]


def pauses(model: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, serve(model, *IN_RAM) as server:
        other = install_successor(Path(folder, "other"), other_numerics=False)
        events: dict[str, Callable[[Server], None]] = {
            "swap": must_swap,
            "upgrade": partial(must_run, "upgrade", itertools.repeat(f"--from={BIN}")),
            "upgrade to other bookkeeping": partial(
                must_run, "upgrade", itertools.cycle([f"--from={other}", f"--from={BIN}"])
            ),
            "another context": partial(
                must_run, "swap", itertools.cycle(["--context=8192", "--context=4608"])
            ),
            "kill -9 of compute": kill_compute,
        }
        stream(server, lambda: time.sleep(8))  # brings in the experts of every shorter stream
        expected, gaps = stream(server, lambda: time.sleep(4))
        print(f"| between two tokens, undisturbed | {statistics.median(gaps):.0f} ms |")
        for name, disturb in events.items():
            before = server.store()["bytes_read"]
            longest = []
            for _ in range(ROUNDS):
                ids, gaps = stream(server, partial(disturb, server))
                if ids != expected[: len(ids)]:
                    sys.exit(f"{name} changed the tokens")
                longest.append(max(gaps))
            spread = f"{min(longest):.0f} to {max(longest):.0f}"
            read = server.store()["bytes_read"] - before
            print(f"| {name} | {statistics.median(longest):.0f} ms | {spread} | {read} bytes |")


def first_token(server: Server, prompt: list[int]) -> tuple[float, list[int]]:
    """The seconds until the first token, and an answer of 16."""
    start = time.monotonic()
    chunks = server.stream("/v1/completions", GREEDY | {"prompt": prompt, "max_tokens": 16})
    first = next(chunks)
    seconds = time.monotonic() - start
    parts = (chunk["choices"][0].get("token_ids") or [] for chunk in (first, *chunks))
    return seconds, list(itertools.chain(*parts))


def turns(model: Path) -> None:
    """Each second turn asks something else, so that it can reuse only the first."""
    history = words(1, FIRST_TURN_TOKENS)
    seeds = itertools.count(2)

    def second_turn(server: Server, name: str) -> None:
        seconds, _ = first_token(server, history + words(next(seeds), QUESTION_TOKENS))
        print(f"| second turn{name} | {seconds:.2f} s | {seconds / first:.1%} |")

    with tempfile.TemporaryDirectory(dir=model.parent) as state:
        with serve(model, *IN_RAM, "--state-dir", state) as server:
            first_token(server, words(0, 512))  # so that reading the experts is not counted
            first, answer = first_token(server, history)
            history += answer
            print(f"| first turn | {first:.2f} s | |")
            second_turn(server, "")
            must_swap(server)
            second_turn(server, ", after a swap")
        for file in (model, *Path(state).rglob("*.*")):
            drop_from_page_cache(file)
        with serve(model, *IN_RAM, "--state-dir", state) as server:
            second_turn(server, ", after a full stop")


def interleaving(model: Path) -> None:
    with serve(model, *IN_RAM) as server:
        first_token(server, words(1, 512))
        _, gaps = stream(server, lambda: first_token(server, words(2, 1024)))
        rate = 1000 / statistics.mean(gaps)
        print(f"| beside a prompt of 1,024 | {rate:.1f} tok/s | longest gap {max(gaps):.0f} ms |")


def main() -> None:
    cases = {case.__name__: case for case in (pauses, turns, interleaving)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("cases", nargs="*")
    args = parser.parse_args()
    support.PATIENCE_S = 1200
    for name in args.cases or cases:
        cases[name](args.model.resolve())


if __name__ == "__main__":
    main()
