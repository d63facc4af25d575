"""Times decode with `--speculation auto` and `off`, in turns, and checks that the answers agree.

    python -m tests.compare.speculation chat [MODEL] [--flags FLAGS]
    python -m tests.compare.speculation capped BENCH_MODEL [--percent 50] [--drive MB/s]

`chat` gives a real model two tasks that repeat their prompt, and one that does not. `capped` gives
the bench model a share of its file's size as --memory, and requests in which drafts gain nothing.
Two servers take turns. The figures are medians.
"""

import argparse
import random
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from tests.compare.default_model import DEFAULT_MODEL
from tests.compare.engines import SAMPLING, random_tokens, throttled
from tests.e2e.support import Json, Server, serve

MODES = ["off", "auto"]
CODE = '''
def load_stock(path):
    """Reads a file with one item a line: its name, its count and its price."""
    stock = {}
    for line in open(path):
        name, count, price = line.strip().split(",")
        stock[name] = {"count": int(count), "price": float(price)}
    return stock


def total_value(stock):
    """What everything on the shelves would sell for."""
    return sum(item["count"] * item["price"] for item in stock.values())


def running_low(stock, least=5):
    """The names of the items that should be ordered, in alphabetical order."""
    return sorted(name for name, item in stock.items() if item["count"] < least)
'''
TASKS = {
    "copying code": f"Copy this code exactly, and say nothing else.\n```{CODE}```",
    "editing code": f"Rename `stock` to `inventory`, and give the whole code again.\n```{CODE}```",
    "free prose": "Explain in detail why the sky is blue, and why sunsets are red.",
}


def chat_cases() -> dict[str, Json]:
    return {
        name: {"messages": [{"role": "user", "content": task}], "max_tokens": 192, "temperature": 0}
        for name, task in TASKS.items()
    }


def capped_cases(seed: int) -> dict[str, Json]:
    common = {"prompt": random_tokens(seed, 8), "max_tokens": 64, "seed": seed, "ignore_eos": True}
    few = random_tokens(seed, 20)
    # Most pairs of the answer's tokens are then in the prompt, where chance chose what follows.
    misleading = {
        "prompt": random.Random(seed).choices(few, k=512),
        "logit_bias": {str(token): 100 for token in few},
    }
    return {
        "sampled": common | SAMPLING,
        "misleading prompt": common | SAMPLING | misleading,
        "greedy": common | {"temperature": 0},
    }


@contextmanager
def warm_server(model: str, flags: list[str], within: list[str]) -> Iterator[Server]:
    warming = SAMPLING | {"prompt": random_tokens(0, 256), "max_tokens": 32, "ignore_eos": True}
    with serve(
        model, "--context", "1024", "--log-level", "warning", *flags, within=within
    ) as server:
        server.call("/v1/completions", warming | {"seed": 0})
        yield server


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kind", choices=["chat", "capped"])
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--flags", default="", help="more of them for larder serve")
    parser.add_argument("--percent", type=int, default=50)
    parser.add_argument("--drive", type=float, help="MB/s, to which a blkio cgroup holds the disk")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    flags = shlex.split(args.flags)
    if args.kind == "capped":
        flags += ["--memory", str(Path(args.model).stat().st_size * args.percent // 100)]

    timings: dict[str, dict[str, list[Json]]] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        within = (
            stack.enter_context(throttled({Path(args.model): args.drive})) if args.drive else []
        )
        servers = {
            mode: stack.enter_context(
                warm_server(args.model, [*flags, "--speculation", mode], within)
            )
            for mode in MODES
        }
        for seed in range(1, args.rounds + 1):
            for name, body in (chat_cases() if args.kind == "chat" else capped_cases(seed)).items():
                route = f"/v1/{'chat/' if 'messages' in body else ''}completions"
                order = MODES if seed % 2 else MODES[::-1]
                replies = {mode: servers[mode].call(route, body) for mode in order}
                if replies["off"]["choices"] != replies["auto"]["choices"]:
                    sys.exit(f"{name}: the answers differ")
                for mode in MODES:
                    timings[name][mode].append(replies[mode]["timings"])

    print("| case | off, tok/s | auto, tok/s | ratio | its range | drafts accepted |")
    print("|---|---|---|---|---|---|")
    for name, runs in timings.items():
        off, auto = ([each["predicted_per_second"] for each in runs[mode]] for mode in MODES)
        ratios = [with_drafts / plain for with_drafts, plain in zip(auto, off, strict=True)]
        accepted, drafted = (
            sum(each[key] for each in runs["auto"]) for key in ("draft_n_accepted", "draft_n")
        )
        print(
            f"| {name} | {median(off):.1f} | {median(auto):.1f} | {median(ratios):.2f} "
            f"| {min(ratios):.2f} to {max(ratios):.2f} | {accepted} of {drafted} |"
        )


if __name__ == "__main__":
    main()
