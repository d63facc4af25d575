"""What the tests of mirrors and expert workers share."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.e2e.support import GREEDY, Json, Server, wait_until

SAMPLED = GREEDY | {"prompt": [*range(10, 50)], "temperature": 1, "seed": 3, "logprobs": 1}


def write_key(path: Path) -> Path:
    path.write_text(secrets.token_hex(32) + "\n")
    return path


def workers_of(server: Server) -> list[Json]:
    workers: list[Json] = server.call("/status")["workers"]
    return workers


def wait_until_warm(server: Server) -> None:
    def is_warm(worker: Json) -> bool:
        return bool(worker["state"] == "on" and worker["experts_resident"] == worker["experts"])

    wait_until(lambda: all(map(is_warm, workers_of(server))), "warm workers")


def wait_for_reason(server: Server, index: int, reason: str) -> None:
    wait_until(lambda: reason in workers_of(server)[index]["reason"], f"the reason '{reason}'")


def answer(server: Server, tokens: int = 24) -> Json:
    reply = server.call("/v1/completions", SAMPLED | {"max_tokens": tokens, "echo": True})
    choice: Json = reply["choices"][0]
    return choice


def wait_for_work(server: Server, index: int, expected: Json) -> None:
    """Until that worker has had a part in the expected answer."""
    before = workers_of(server)[index]["picks"]

    def has_worked() -> bool:
        assert answer(server) == expected
        return bool(workers_of(server)[index]["picks"] > before)

    wait_until(has_worked, f"worker {index} to work")


@contextmanager
def in_mid_stream(server: Server, got: list[tuple[int, float]], tokens: int) -> Iterator[None]:
    """The body runs after the first token. `got` takes all, with their log-probabilities."""
    chunks = server.stream("/v1/completions", SAMPLED | {"max_tokens": tokens})

    def take(chunk: Json) -> None:
        if ids := chunk["choices"][0].get("token_ids"):
            got.extend(zip(ids, chunk["choices"][0]["logprobs"]["token_logprobs"], strict=True))

    take(next(chunks))
    yield
    for chunk in chunks:
        take(chunk)


def undisturbed_stream(server: Server, tokens: int) -> list[tuple[int, float]]:
    got: list[tuple[int, float]] = []
    with in_mid_stream(server, got, tokens):
        return got
