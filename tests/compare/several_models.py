"""Takes turns with some models behind one gateway, and reports the reads and the memory.

Each turn asks a model for the same answer, which must not change. With --callers, that many ask
at once for random models, and leave some of their requests early.
"""

import argparse
import random
import time
from concurrent.futures import ThreadPoolExecutor

from tests.e2e.several import complete, gauged, models
from tests.e2e.support import GREEDY, Server, serve

TOKENS = list(range(300, 340))
MIB = 1 << 20


def answer(server: Server, name: str) -> object:
    if models(server)[name]["task"] == "embedding":
        return server.call("/v1/embeddings", {"model": name, "input": "A text"})["data"]
    return complete(server, name, TOKENS, 32)["choices"]


def take_turns(server: Server, rounds: int) -> dict[str, object]:
    answers: dict[str, object] = {}
    read: dict[str, int] = {}
    print("| turn | model | seconds | MiB read | shares in MiB |\n|---|---|---|---|---|")
    for turn in range(1, rounds + 1):
        for name in models(server):
            start = time.monotonic()
            given = answer(server, name)
            seconds = time.monotonic() - start
            assert answers.setdefault(name, given) == given, f"{name} gave another answer"
            now = models(server)
            total = server.call(f"/status?model={name}")["store"]["bytes_read"]
            new = total - read.get(now[name]["instance"], 0)
            read[now[name]["instance"]] = total
            shares = ", ".join(str(each["memory_bytes"] // MIB) for each in now.values())
            print(f"| {turn} | {name} | {seconds:.2f} | {new // MIB} | {shares} |", flush=True)
    return answers


def call_at_random(server: Server, answers: dict[str, object], seed: int, requests: int) -> None:
    draw = random.Random(seed)
    for _ in range(requests):
        name = draw.choice(list(answers))
        if draw.random() < 0.25:
            body = GREEDY | {"model": name, "prompt": TOKENS, "max_tokens": 99, "stream": True}
            server.open("/v1/completions", body).close()
        else:
            assert answer(server, name) == answers[name], f"{name} gave another answer"
        time.sleep(draw.random() / 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", help="separated by commas")
    parser.add_argument("--memory", type=int, required=True, help="in MiB")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--callers", type=int, default=0)
    args, flags = parser.parse_known_args()
    flags += ["--memory", f"{args.memory}M", "--log-level", "warning"]
    with serve(f"--models={args.models}", *flags) as server, gauged(server) as gauge:
        answers = take_turns(server, args.rounds)
        with ThreadPoolExecutor(max(args.callers, 1)) as pool:
            seeds = range(args.callers)
            list(pool.map(lambda seed: call_at_random(server, answers, seed, 10), seeds))
    print(f"The processes and segments peaked at {gauge.most_bytes // MIB} of {args.memory} MiB.")
    assert gauge.most_bytes <= args.memory * MIB


if __name__ == "__main__":
    main()
