"""Prices the dials on a real model: what each costs in accuracy, and what it gains from disk.

    python -m tests.compare.dials [MODEL] [--caches 25%,50%] [--file TEXT] [--only DIAL]
                                  [--values 0.5,0.6] [--drive MB/s]

`larder perplexity --base` scores a text, by default equal parts of this project's prose and code.
For speed, one server for each size of cache answers the same chat questions with each dial in turn,
without drafts. Misses and speeds are over all the answers.
"""

import argparse
import json
import subprocess
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tests.compare.default_model import DEFAULT_MODEL
from tests.compare.engines import throttled
from tests.e2e.support import LARDER, ROOT, Json, serve

VALUES: dict[str, list[float]] = {
    "expert-top-k": [7, 6, 4],
    "expert-top-p": [0.9, 0.8, 0.7],
    "expert-stickiness": [0.3, 0.55, 0.9],
}
CONTEXT = 256
SOURCES = ["docs/architecture.md", "tests/compare/speculation.py"]
QUESTIONS = [
    "Explain in detail why the sky is blue, and why sunsets are red.",
    "Write a Python class for a queue of bounded size, with comments.",
    "Tell me about the causes of the French Revolution.",
    "Write a shell script that finds the ten largest files in a folder, and explain it.",
]
Dial = tuple[str, float]
OFF: Dial = ("expert-top-k", 0)


def default_text(chunks: int) -> str:
    """The end of each source. A token has about four characters."""
    each = 4 * CONTEXT * chunks // len(SOURCES)
    return "\n".join((ROOT / source).read_text()[-each:] for source in SOURCES)


def accuracy(model: str, text: Path, chunks: int, dial: Dial) -> Json:
    flags = f"--context {CONTEXT} --chunks {chunks} --kv-type f32 --json --{dial[0]} {dial[1]}"
    command = [str(LARDER), "perplexity", model, "--base", model, "-f", str(text), *flags.split()]
    scores: Json = json.loads(subprocess.check_output(command))
    return scores


def speeds(
    model: str, cache: str, dials: list[Dial], questions: int, tokens: int, within: list[str]
) -> dict[Dial, tuple[float, float]]:
    """Each dial's misses a token, and tokens a second."""
    sums: dict[Dial, Counter[str]] = {dial: Counter() for dial in dials}
    flags = f"--expert-cache {cache} --context 1024 --speculation off --log-level warning"
    with serve(model, *flags.split(), within=within) as server:

        def timings(question: str, dial: Dial) -> Json:
            body = {
                "messages": [
                    {"role": "system", "content": "You are helpful."},
                    {"role": "user", "content": question},
                ],
                "max_tokens": tokens,
                "ignore_eos": True,
                "temperature": 0.8,
                "seed": 1,
                dial[0].replace("-", "_"): dial[1],
            }
            result: Json = server.call("/v1/chat/completions", body)["timings"]
            return result

        timings("Describe a walk in the mountains.", OFF)  # fills the cache
        for dial, question in ((dial, each) for each in QUESTIONS[:questions] for dial in dials):
            sums[dial].update(timings(question, dial))
    decoded = questions * (tokens - 1)  # an answer's first token comes from prefill
    return {
        dial: (own["expert_misses"] / decoded, 1000 * decoded / own["predicted_ms"])
        for dial, own in sums.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--caches", default="25%,50%", help="values of expert-cache, if any")
    parser.add_argument("--file", type=Path, help="the text to score")
    parser.add_argument("--chunks", type=int, default=4, help=f"of {CONTEXT} tokens; 0 for none")
    parser.add_argument("--questions", type=int, default=2, choices=range(1, len(QUESTIONS) + 1))
    parser.add_argument("--tokens", type=int, default=96, help="of each answer")
    parser.add_argument("--only", choices=VALUES)
    parser.add_argument("--values", type=lambda text: json.loads(f"[{text}]"), help="with --only")
    parser.add_argument("--drive", type=float, help="MB/s, to which a blkio cgroup holds the disk")
    args = parser.parse_args()
    values = {args.only: args.values or VALUES[args.only]} if args.only else VALUES
    dials = [(name, value) for name, own in values.items() for value in own]
    model = args.model
    if args.drive and not Path(model).exists():
        parser.error("--drive needs the model's path")

    if args.chunks:
        print("| dial | KL divergence | perplexity | against none |\n|---|---|---|---|")
        with tempfile.NamedTemporaryFile("w") as text:
            text.write(args.file.read_text() if args.file else default_text(args.chunks))
            text.flush()
            for dial in dials:
                scores = accuracy(model, Path(text.name), args.chunks, dial)
                print(
                    f"| `{dial[0]} {dial[1]}` "
                    f"| {scores['kl_divergence']:.3f} ± {scores['kl_divergence_error']:.3f} "
                    f"| {scores['perplexity']:.2f} "
                    f"| {scores['perplexity'] / scores['base_perplexity'] - 1:+.1%} |",
                    flush=True,
                )
    for cache in filter(None, args.caches.split(",")):
        with ExitStack() as stack:
            within = stack.enter_context(throttled({Path(model): args.drive})) if args.drive else []
            results = speeds(model, cache, [OFF, *dials], args.questions, args.tokens, within)
        print(
            f"\n| with {cache} cached | misses a token | tok/s | against none |\n|---|---|---|---|"
        )
        for dial, (misses, speed) in results.items():
            name = "none" if dial == OFF else f"`{dial[0]} {dial[1]}`"
            ratio = speed / results[OFF][1]
            print(f"| {name} | {misses:.1f} | {speed:.1f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
