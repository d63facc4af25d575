"""Times the gateway under load.

    python -m tests.compare.gateway_load MODEL

MODEL is a bench model. LARDER_BUILD names another build folder.
"""

import argparse
import resource
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np

from tests.compare.engines import random_tokens
from tests.e2e.support import Json, Server, serve

IDLE, ACTIVE, PROBES = 1000, 64, 1000


def peak_mib(pid: int | None) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def seconds(server: Server, path: str, body: Json | None = None) -> float:
    start = time.monotonic()
    server.call(path, body)
    return time.monotonic() - start


def read_until(probed: threading.Event, server: Server, body: Json) -> None:
    for _ in server.stream("/v1/completions", body):
        if probed.is_set():
            return


def under_load(server: Server) -> None:
    print(f"the gateway's peak memory, idle: {peak_mib(server.pid('gateway')):.0f} MiB")
    with ExitStack() as stack, ThreadPoolExecutor(ACTIVE + 1) as pool:
        for _ in range(IDLE):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        bodies = [{"prompt": random_tokens(0, 8000), "max_tokens": 1}]
        bodies += [
            {"prompt": random_tokens(i + 1, 4), "max_tokens": 2000, "ignore_eos": True}
            for i in range(ACTIVE)
        ]
        probed = threading.Event()
        answers = [pool.submit(read_until, probed, server, body) for body in bodies]
        times = []
        for _ in range(PROBES):
            times.append(1000 * seconds(server, "/health"))
            time.sleep(0.003)
        busy = sum(not answer.done() for answer in answers)
        probed.set()
    print(f"/health: median {median(times):.1f} ms, p99 {np.percentile(times, 99):.1f} ms")
    print(f"{busy} of {len(answers)} requests were under way throughout")
    print(f"the gateway's peak memory, under load: {peak_mib(server.pid('gateway')):.0f} MiB")
    for size in (1 << 18, 1 << 19, 1 << 20):
        print(
            f"{size:,} of one letter: {seconds(server, '/tokenize', {'content': size * 'a'}):.2f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    model = parser.parse_args().model
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (4 * IDLE, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    with serve(model, "--parallel", str(ACTIVE + 1), "--log-level", "warning") as server:
        under_load(server)


if __name__ == "__main__":
    main()
