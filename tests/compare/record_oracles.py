"""Records what others compute for the tiny models, in tests/fixtures/oracles.

    python -m tests.compare.record_oracles [--vendor FOLDER] FAMILY...

Seeds are tried in order until the greedy continuation is varied and neither a token nor an expert
in it is a near-tie. Needs torch and transformers. A family that transformers lacks has a file in
tests/compare/references, which says what else it needs.
"""

import argparse
import importlib.util
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokenizers
import torch

from tests.compare.references import NEW_TOKENS, PROMPT_TOKENS, Reference, from_transformers
from tests.fixtures import FAMILIES, ORACLES, read_config
from tests.fixtures.shapes import Json
from tests.fixtures.tokenizer import CORPUS, SPECIALS, tokenizer_json
from tests.fixtures.weights import draw_tensors

MAX_SEEDS, MIN_DISTINCT, MIN_MARGIN, MIN_ROUTER_GAP = 1000, 18, 0.02, 3e-5


class RouterGap(torch.overrides.TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    """The smallest gap between the last score that any top-k kept and the first it dropped."""

    smallest = math.inf

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.topk, torch.Tensor.topk) and result.values.shape != args[0].shape:
            k, ranked = result.values.shape[-1], args[0].sort(descending=True).values
            gaps = (ranked[..., k - 1] - ranked[..., k])[ranked[..., k] > -1e30]  # unless masked
            self.smallest = min([self.smallest, *gaps.tolist()])
        return result


def load(family: str, config: Json, seed: int, vendor: Path | None) -> Reference:
    own = f"tests.compare.references.{family}"
    module = importlib.import_module(own) if importlib.util.find_spec(own) else from_transformers
    reference: Reference = module.load(config, draw_tensors(config, seed), vendor)
    return reference


def measure(reference: Reference, prompt: list[int]) -> Json | None:
    """None if the continuation would make a weak or a flaky test."""
    if not reference.is_steady(prompt):
        return None
    ids = list(prompt)
    with RouterGap() as gap:
        for _ in range(NEW_TOKENS):
            logits = reference.logits(ids)
            ids.append(int(logits[-1].argmax()))
    greedy, best = ids[len(prompt) :], logits[-NEW_TOKENS:].topk(2).values
    if (
        len(set(greedy)) < MIN_DISTINCT
        or min(greedy) < len(SPECIALS)
        or (best[:, 0] - best[:, 1]).min() < MIN_MARGIN
        or gap.smallest < MIN_ROUTER_GAP
        or not reference.is_steady(ids[:-1])
    ):
        return None
    picked = logits.log_softmax(-1)[range(len(logits)), ids[1:]]
    logprobs = [round(value, 6) for value in picked.tolist()]
    return {
        "prompt_ids": prompt,
        "prompt_logprobs": logprobs[:-NEW_TOKENS],  # of every token but the first
        "greedy_ids": greedy,
        "greedy_logprobs": logprobs[-NEW_TOKENS:],
    }


def record(family: str, vendor: Path | None) -> None:
    tokenizer = tokenizers.Tokenizer.from_str(tokenizer_json())
    prompt = tokenizer.encode(CORPUS).ids[:PROMPT_TOKENS]
    for seed in range(MAX_SEEDS):
        reference = load(family, read_config(family), seed, vendor)
        if result := measure(reference, prompt):
            break
    else:
        raise SystemExit(f"{family}: no varied, tie-free continuation from {MAX_SEEDS} seeds")
    header = {
        "family": family,
        "seed": seed,
        **reference.source,
        "prompt": tokenizer.decode(prompt, skip_special_tokens=False),
    }
    lines = [f'  "{key}": {json.dumps(value)}' for key, value in (header | result).items()]
    (ORACLES / family / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"{family}: seed {seed}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("families", nargs="+", choices=FAMILIES, metavar="FAMILY")
    parser.add_argument("--vendor", type=Path, help="the folder of the vendor's own model files")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with torch.no_grad():
        for family in args.families:
            record(family, args.vendor)


if __name__ == "__main__":
    main()
