"""Times an embedder and a reranker in Larder and in llama.cpp's server, and prints a table.

    python -m tests.compare.embeddings_speed LLAMA_SERVER CONVERTER FOLDER

CONVERTER is llama.cpp's convert_hf_to_gguf.py, which needs torch. It writes the GGUF files that
FOLDER lacks. Larder's F32 is the Hugging Face folder; otherwise both engines get the same file.

Both get the same threads and requests, over one kept connection, and must count the same tokens.
In each round a server starts afresh, and a case's time is the median of its requests, after one
that warms it. The table has the median of the rounds. The peer runs with each set of options, and
its best counts in each case.
"""

import argparse
import http.client
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from huggingface_hub import snapshot_download

from tests.e2e.support import PATIENCE_S, ROOT, Json, serve, wait_until

MODELS = {
    "embed": "sentence-transformers/all-MiniLM-L6-v2",
    "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2",
}
TYPES = ("f32", "f16", "q8_0")
# Its attention spans a whole batch, so short batches suit long inputs.
PEER_FLAGS = [
    f"--flash-attn {attention} -b {batch} -ub {batch} --parallel {slots} -c {512 * slots}"
    for attention in ("on", "off")
    for batch, slots in ((256, 1), (256, 16), (1024, 64))
]
QUERY = "How does the cache choose which expert to evict?"
LEAST_SECONDS, LEAST_REQUESTS = 0.5, 3

Timing = tuple[int, float]  # a request's tokens, and its seconds


def cases(task: str) -> dict[str, Json]:
    """No input is so long that an engine would cut it."""
    words = re.findall(r"[A-Za-z']+[,.]?", (ROOT / "docs" / "architecture.md").read_text())
    sentences = [" ".join(words[i * 12 : (i + 1) * 12]) for i in range(64)]
    chunks = [" ".join(words[i * 150 : (i + 1) * 150]) for i in range(16)]
    inputs = {"one short text": [QUERY], "64 sentences": sentences, "16 chunks": chunks}
    if task == "embed":
        return {case: {"input": each, "encoding_format": "base64"} for case, each in inputs.items()}
    return {case: {"query": QUERY, "documents": each} for case, each in inputs.items()}


def measure(port: int, task: str) -> dict[str, Timing]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
    path = "/v1/embeddings" if task == "embed" else "/v1/rerank"
    timings = {}
    for case, request in cases(task).items():
        body = json.dumps(request).encode()
        times: list[float] = []
        while len(times) <= LEAST_REQUESTS or sum(times[1:]) < LEAST_SECONDS:
            start = time.perf_counter()
            connection.request("POST", path, body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            text = reply.read()
            times.append(time.perf_counter() - start)
            assert reply.status == 200, text[:300]
        timings[case] = json.loads(text)["usage"]["prompt_tokens"], median(times[1:])
    connection.close()
    return timings


def is_healthy(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except ConnectionError:
        return False
    finally:
        connection.close()


@contextmanager
def serve_peer(command: list[str]) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [*command, "--port", str(port)], env=env, stdout=quiet, stderr=quiet
    ) as p:
        try:
            wait_until(lambda: p.poll() is not None or is_healthy(port), "llama-server")
            assert p.poll() is None, f"this has ended: {shlex.join(command)}"
            yield port
        finally:
            p.terminate()


def gguf_of(model: Path, kind: str, path: Path, converter: Path) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, converter, model, "--outtype", kind, "--outfile", path]
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return path


def compare(task: str, options: argparse.Namespace) -> None:
    wanted = ["*.json", "vocab.txt", "model.safetensors"]
    folder = Path(snapshot_download(MODELS[task], allow_patterns=wanted))
    threads = str(options.threads)
    # By the type, the engine or its options, and the case.
    runs: dict[tuple[str, str, str], list[Timing]] = defaultdict(list)
    for kind in options.types * options.rounds:
        file = gguf_of(folder, kind, options.folder / f"{task}-{kind}.gguf", options.converter)
        ours = folder if kind == "f32" else file
        with serve(ours, "--threads", threads, "--memory", "2G", log=subprocess.DEVNULL) as server:
            found = {"Larder": measure(server.port, task)}
        command = [options.peer, "-m", str(file), "-t", threads, "-lm", "none", "--cache-ram", "0"]
        command += ["--log-disable", "--embeddings" if task == "embed" else "--rerank"]
        for flags in options.peer_flags:
            with serve_peer(command + shlex.split(flags)) as port:
                found[flags] = measure(port, task)
        for engine, timings in found.items():
            for case, timing in timings.items():
                runs[kind, engine, case].append(timing)

    def ms(kind: str, engine: str, case: str) -> float:
        return 1000 * median(seconds for _, seconds in runs[kind, engine, case])

    for case in cases(task):
        counts = {tokens for key, each in runs.items() if key[2] == case for tokens, _ in each}
        assert len(counts) == 1, f"the engines count {counts} tokens in {case}"
        pairs = [(kind, kind) for kind in options.types]
        if {"f32", "f16"} <= set(options.types):
            pairs.insert(1, ("f32", "f16"))
        for our_kind, their_kind in pairs:
            own = ms(our_kind, "Larder", case)
            best, flags = min((ms(their_kind, flags, case), flags) for flags in options.peer_flags)
            print(
                f"| {task} {case} | {min(counts)} | {our_kind} | {own:.2f} | {their_kind} "
                f"| {best:.2f} | {best / own:.2f} | `{flags}` |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peer", help="llama-server")
    parser.add_argument("converter", type=Path)
    parser.add_argument("folder", type=Path, help="for the GGUF files")
    parser.add_argument("--tasks", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--types", nargs="+", choices=TYPES, default=list(TYPES))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-flags", action="append", help="a set, in place of the usual ones")
    options = parser.parse_args()
    options.peer_flags = options.peer_flags or PEER_FLAGS
    print("| case | tokens | Larder | ms | llama.cpp | ms | its time over ours | its options |")
    print("|---" * 8 + "|")
    for task in options.tasks:
        compare(task, options)


if __name__ == "__main__":
    main()
