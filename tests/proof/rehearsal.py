"""Runs a released model at its full size, from a sparse checkpoint with random values.

The checkpoint is made from the model's config.json, and needs a file system with holes. Larder
answers with two cache sizes, in a cgroup whose limit is --memory, which needs root. A model that
needs more must be refused with the figure. Other options go to `larder serve`.
"""

import argparse
import json
import re
import sys
import tempfile
import time
from pathlib import Path

from tests.compare.engines import Engine, drop_from_page_cache, memory_cap
from tests.e2e.support import GREEDY, LARDER, larder, private_instance
from tests.fixtures import read_config
from tests.fixtures.shapes import Json, expert_count
from tests.fixtures.sparse import write_sparse_folder, write_sparse_gguf

MOST_CATALOG_SECONDS = 2
LEAST_EXPERTS = 2000


def read_released(path: Path, changes: Json) -> Json:
    released = json.loads(path.read_text(encoding="utf-8-sig"))
    config: Json = released.get("text_config", released)
    if "quantization_config" in released:
        config["quantization_config"] = released["quantization_config"]
    config["model_type"] = released["model_type"].removesuffix("_mm_model")
    if "engram_compressed_vocab_size" in config:  # it must be that of the tiny tokenizer
        tiny = read_config(config["model_type"])
        config["engram_compressed_vocab_size"] = tiny["engram_compressed_vocab_size"]
    return config | changes


def open_catalog(model: Path, folder: Path, flags: list[str]) -> tuple[float, int]:
    """The seconds until a budget is refused, and the MiB that the refusal asks for.

    By then every tensor must have been found and checked.
    """
    for file in folder.iterdir():
        drop_from_page_cache(file)
    start = time.monotonic()
    result = larder(
        "serve", model, "--port", "0", "--instance", private_instance(), "--memory", "1G", *flags
    )
    if not (needed := re.search(r"needs --memory (\d+)M", result.stderr)):
        sys.exit(f"the checkpoint was refused: {result.stderr}")
    return time.monotonic() - start, int(needed[1])


def answer(model: Path, limit: int, tokens: int, flags: list[str]) -> Json:
    command = [str(LARDER), "serve", str(model), "--instance", private_instance()]
    engine = Engine("Larder", [*command, "--memory", str(limit), *flags])
    body = GREEDY | {"prompt": [5, 6, 7], "max_tokens": tokens, "logprobs": 5}
    body |= {"frequency_penalty": 2}  # or one token might repeat, with its experts
    with memory_cap(limit, " ".join(flags)) as cgroup, engine.running(cgroup):
        print(f"ready after {time.monotonic() - engine.started:.1f} s", file=sys.stderr)
        reply = json.load(engine.request("/v1/completions", body))
        print(reply.get("error") or engine.status()["store"], file=sys.stderr)
    choice: Json = reply["choices"][0]
    return choice


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/rehearse", description=__doc__)
    parser.add_argument("config", type=Path, help="the model's config.json")
    parser.add_argument("--memory", type=int, required=True, help="in GiB")
    parser.add_argument("--shards", type=int, required=True)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--gguf", action="store_true", help="at 4 bits, and not as released")
    form.add_argument("--holes", action="store_true", help="no values, if it will be refused")
    parser.add_argument("--change", type=json.loads, default={}, help="JSON, laid over the config")
    parser.add_argument("--tokens", type=int, default=8)
    parser.add_argument("--folder", default="/var/tmp", help="where it lies for the run")
    args, flags = parser.parse_known_args()
    config = read_released(args.config, args.change)
    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        folder, trace = Path(scratch, "model"), Path(scratch, "trace")
        if args.gguf:
            model = write_sparse_gguf(folder, config, args.shards)
        else:
            model = write_sparse_folder(folder, config, args.shards, all_holes=args.holes)
        size = sum(file.stat().st_size for file in folder.iterdir())
        seconds, needed = open_catalog(model, folder, flags)
        print(f"{size / 1e9:.0f} GB; the catalog opens in {seconds:.2f} s")
        print(f"it needs --memory {needed}M", flush=True)
        if needed > args.memory << 10:
            return 0 if seconds < MOST_CATALOG_SECONDS else 1
        if args.holes:
            sys.exit("it fits, so rehearse it without --holes")
        large, small = (
            answer(model, args.memory << 30, args.tokens, [*flags, *own])
            for own in (["--trace", str(trace)], ["--expert-cache", "min"])
        )
        steps = [json.loads(line) for line in trace.read_text().splitlines()[1:]]
    dense = config.get("first_k_dense_replace") or config.get("dense_mlp_idx", 0)
    touched = {(i, e) for step in steps for i, picks in enumerate(step[dense:]) for e in picks}
    print(f"{len(touched):,} of {len(steps[0][dense:]) * expert_count(config):,} experts were used")
    print("the bits are", "equal" if large == small else "DIFFERENT", "at both cache sizes")
    held = seconds < MOST_CATALOG_SECONDS and len(touched) >= LEAST_EXPERTS and large == small
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
