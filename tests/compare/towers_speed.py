"""Times a vision tower in Larder and in a peer's llama-mtmd-cli, in turns, and prints a table.

    python -m tests.compare.towers_speed PEER FOLDER... [--size 1024x768]

Each folder holds one GGUF model and its mmproj file. One that is missing is written: a random
Qwen3.5 with four layers of the released tower's widths over a tiny language model. Its name ends in
the type of the tower's matrices, as qwen-f16, qwen-bf16 and qwen-q8_0 do.

Both engines get the same files, threads and pictures, and must make the same number of tokens of
them. The times are those that each engine logs for its tower, without decoding, resizing and the
language model. In each round an engine starts afresh and encodes two pictures, and the second
counts. The peer runs with each set of options, and its best counts. A set may begin with NAME=VALUE
for its environment. The default sets are ik_llama.cpp's; mainline llama.cpp logs its times only
with -v.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from statistics import median

from tests.compare.chart import figure
from tests.compare.speed import HUGE_PAGES, OURS
from tests.e2e.support import serve
from tests.fixtures.media import picture, user_message
from tests.fixtures.mmproj import projector_tensors, write_model, write_projector
from tests.fixtures.random_blocks import Type
from tests.fixtures.towers import TOWERS, qwen3_5

PEER_FLAGS = [
    f"{HUGE_PAGES} {flags}"
    for flags in ("-fa on", *(f"-fa off --mtmd-kq-type {k}" for k in ("f32", "bf16", "q8_0")))
]
CONTEXT = "8192"
RELEASED = {
    "depth": 4,
    "hidden_size": 1152,
    "intermediate_size": 4304,
    "num_heads": 16,
    "num_position_embeddings": 2304,
}
# The peer has kernels only for the usual heads.
TEXT = {
    "head_dim": 256,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_value_heads": 4,
    "max_position_embeddings": int(CONTEXT),
}

Timing = tuple[int, float]  # a picture's tokens, and its seconds


def write_random_qwen(folder: Path, kind: Type) -> None:
    tiny = TOWERS["qwen3_5"]
    vision = qwen3_5.VISION | RELEASED
    limits = {"size": {"longest_edge": 1 << 22, "shortest_edge": 1 << 16}}
    rope = tiny.text["rope_parameters"] | {"mrope_section": [11, 11, 10]}
    tower = replace(
        tiny,
        text=tiny.text | TEXT | {"rope_parameters": rope},
        settings=tiny.settings | {"vision_config": vision},
        documents={"preprocessor_config.json": qwen3_5.PROCESSOR | limits},
        shapes=lambda: qwen3_5.shapes(vision),
    )
    write_model(folder / "qwen.gguf", tower, 0)
    write_projector(folder / "mmproj-qwen.gguf", tower, projector_tensors(tower, 0), kind)
    tower.write(folder / "folder", tower.tensors(0))


def second_half(tokens: list[str], seconds: list[float], log: str) -> Timing:
    if not tokens or not seconds or len(seconds) % 2:
        sys.exit(f"the log does not time two pictures:\n{log[-3000:]}")
    return sum(map(int, tokens)) // 2, sum(seconds[len(seconds) // 2 :])


def time_larder(model: Path, projector: Path, pictures: list[Path], threads: str) -> Timing:
    flags = ["--mmproj", str(projector), "--threads", threads, "--gpu", "off"]
    with tempfile.TemporaryFile("w+") as file:
        with serve(model, *flags, "--log-level", "debug", log=file.fileno()) as server:
            for path in pictures:
                request = {"messages": [user_message(path.read_bytes())], "max_tokens": 1}
                server.call("/v1/chat/completions", request)
        file.seek(0)
        log = file.read()
    spans = re.findall(r"encoded (\d+) tokens in ([\d.]+) s", log)
    return second_half([n for n, _ in spans], [float(seconds) for _, seconds in spans], log)


def time_peer(command: list[str], flags: str) -> Timing:
    words = shlex.split(flags)
    variables = list(takewhile(lambda word: re.match(r"\w+=", word), words))
    command = ["env", *variables, *command, *words[len(variables) :]]
    with tempfile.TemporaryDirectory() as scratch:  # for its log files
        result = subprocess.run(command, cwd=scratch, capture_output=True, check=False)
    log = (result.stdout + result.stderr).decode(errors="replace")
    times = [int(ms) / 1000 for ms in re.findall(r"(?:encoded|encoding done) in (\d+) ms", log)]
    return second_half(re.findall(r"n_tokens_batch = (\d+)", log), times, log)


def compare(folder: Path, pictures: list[Path], args: argparse.Namespace) -> str:
    [projector] = folder.glob("*mmproj*.gguf")
    [model] = set(folder.glob("*.gguf")) - {projector}
    command = [str(args.peer.resolve()), "-m", str(model), "--mmproj", str(projector)]
    command += ["-t", args.threads, "-c", CONTEXT, "-n", "1", "-p", "Look.", "--jinja"]
    for path in pictures:
        command += ["--image", str(path)]
    times: dict[str, list[float]] = defaultdict(list)
    for _ in range(args.rounds):
        tokens, seconds = time_larder(model, projector, pictures, args.threads)
        times[OURS].append(seconds)
        for flags in args.peer_flags or PEER_FLAGS:
            theirs, seconds = time_peer(command, flags)
            if theirs != tokens:
                sys.exit(f"the peer made {theirs} tokens and Larder {tokens}: give another --size")
            times[flags].append(seconds)
    print(folder.name, json.dumps(times), file=sys.stderr, flush=True)
    ours = times.pop(OURS)
    flags, best = min(times.items(), key=lambda entry: median(entry[1]))
    cells = [f"{figure(median(s))} ({figure(min(s))} to {figure(max(s))})" for s in (ours, best)]
    ratio = median(best) / median(ours)
    return f"| {folder.name} | {tokens} | {' | '.join(cells)} | {ratio:.2f} | `{flags}` |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peer", type=Path, help="llama-mtmd-cli, built natively")
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--size", default="1024x768", help="of the pictures, in pixels")
    parser.add_argument("--peer-flags", action="append")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if not args.peer.is_file():
        parser.error(f"{args.peer} is not a program")
    if not (size := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", args.size)):
        parser.error("--size must be WIDTHxHEIGHT")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    for folder in (folder for folder in args.folders if not folder.exists()):
        kind = folder.name.rpartition("-")[2].upper()
        if kind not in ("F32", "F16", "BF16", "Q8_0"):
            parser.error(f"{folder} is missing, and does not end in -f32, -f16, -bf16 or -q8_0")
        write_random_qwen(folder, getattr(Type, kind))
    print("| tower | tokens | Larder, s | peer, s | ratio | peer's options |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        pictures = [Path(scratch) / f"{seed}.png" for seed in range(2)]
        for seed, path in enumerate(pictures):
            path.write_bytes(picture((int(size[1]), int(size[2])), seed))
        for folder in args.folders:
            print(compare(folder.resolve(), pictures, args), flush=True)


if __name__ == "__main__":
    main()
