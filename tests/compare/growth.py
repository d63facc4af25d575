"""Measures what a token costs each service when one size of the job is ten times as large.

    python -m tests.compare.growth

The model is tiny, so that bookkeeping is not hidden behind arithmetic.
"""

import argparse
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from tests.compare.engines import cpu_seconds
from tests.compare.gateway_load import peak_mib
from tests.e2e.support import Server, serve
from tests.fixtures import read_config
from tests.fixtures.folder import write_folder
from tests.fixtures.weights import draw_tensors

SERVICES = ["gateway", "compute", "loader"]
TOKENS = 8000  # at least, for each figure


@dataclass
class Job:
    prompt: int = 32
    answer: int = 200
    context: int = 4096
    earlier: int = 0  # conversations that are cached first
    together: int = 1
    experts: int = 16
    cache: str = "100%"


# The usual job, and the size that grows.
JOBS = [
    (Job(prompt=2000, answer=1, context=32768), "prompt"),
    (Job(context=26000), "context"),
    (Job(earlier=100, context=26000), "earlier"),
    (Job(together=4), "together"),
    (Job(experts=256, cache="25%"), "experts"),
]


def ask(server: Server, seed: int, prompt: int, answer: int) -> None:
    tokens = random.Random(seed).choices(range(4, 500), k=prompt)
    body = {"prompt": tokens, "max_tokens": answer, "ignore_eos": True, "seed": seed}
    server.call("/v1/completions", body)


def measure(job: Job) -> list[float]:
    """Microseconds a token, in all and of each service's CPU, and then each one's peak MiB."""
    config = read_config("qwen3_moe") | {"num_experts": job.experts}
    config["max_position_embeddings"] = job.context
    flags = f"--context {job.context} --parallel {max(4, job.together)} --expert-cache {job.cache}"
    flags += " --threads 1 --speculation off --prefetch off --log-level warning"
    each = job.prompt if job.answer == 1 else job.answer
    requests = max(1, TOKENS // each)
    with tempfile.TemporaryDirectory() as folder:
        write_folder(Path(folder), config, draw_tensors(config, 0))
        with serve(folder, *flags.split()) as server, ThreadPoolExecutor(job.together) as pool:
            for seed in range(job.earlier + 5):
                ask(server, -seed - requests, 64, 8)
            pids = [server.pid(name) or 0 for name in SERVICES]
            before = [time.monotonic(), *(cpu_seconds([pid]) for pid in pids)]
            list(pool.map(lambda seed: ask(server, seed, job.prompt, job.answer), range(requests)))
            after = [time.monotonic(), *(cpu_seconds([pid]) for pid in pids)]
            spent = [1e6 * (b - a) / (requests * each) for a, b in zip(before, after, strict=True)]
            return spent + [peak_mib(pid) for pid in pids]


def main() -> None:
    argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    ).parse_args()
    columns = [f"{name}, {unit}" for unit in ("us", "MiB") for name in SERVICES]
    print("size", "in all, us", *columns, sep=" | ")
    for usual, size in JOBS:
        number = getattr(usual, size)
        pairs = zip(measure(usual), measure(replace(usual, **{size: 10 * number})), strict=True)
        cells = (f"{small:.0f} to {large:.0f}" for small, large in pairs)
        print(f"{size}, {number} to {10 * number}", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
