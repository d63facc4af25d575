"""Records what others compute for the tiny models with towers, in tests/fixtures/towers/expected.

    python -m tests.compare.record_towers [--vendor FOLDER] NAME...

Seeds are tried in order until no answer has a near-tie, and the tests' tolerance can fail: swapping
two files, or neutralising any one of a tower's tensors, moves some log-probability by twenty times
as much. Needs what the reference in tests/compare/references needs.
"""

import argparse
import importlib
import json
import math
import re
import tempfile
from pathlib import Path
from typing import Any

import jinja2
import torch

from tests.compare.record_oracles import MIN_MARGIN, MIN_ROUTER_GAP, RouterGap
from tests.compare.references import Prompt, TowerReference
from tests.fixtures.media import is_sound, user_message
from tests.fixtures.shapes import Json
from tests.fixtures.tokenizer import SPECIALS, VOCABULARY
from tests.fixtures.tower import Items, Tower
from tests.fixtures.towers import EXPECTED, TOWERS

MAX_SEEDS, NEW_TOKENS, ALTERNATIVES, MIN_EFFECT = 30, 6, 5, 0.02


class WeakSeed(Exception):
    """It would make a weak or a flaky test."""


def write_question(tower: Tower, items: Items, stem: Path) -> tuple[str, list[Path]]:
    environment = jinja2.Environment(keep_trailing_newline=True)
    text = environment.from_string(tower.template).render(
        messages=[user_message(*items)], add_generation_prompt=True
    )
    files = []
    for i, item in enumerate(items):
        if isinstance(item, bytes):
            files.append(stem.with_suffix(f".{i}.wav" if is_sound(item) else f".{i}.png"))
            files[-1].write_bytes(item)
    return text, files


def best_logprobs(logits: Any) -> Any:
    return logits.log_softmax(-1).topk(ALTERNATIVES).values


def answer(tower: Tower, prompt: Prompt) -> Json:
    ids: list[int] = []
    while len(ids) < NEW_TOKENS:
        with RouterGap() as gap:
            logits = prompt.logits(ids)
        ids.append(int(logits[-1].argmax()))
        best = best_logprobs(logits)
        if ids[-1] < len(SPECIALS) or 0 <= ids[-1] - VOCABULARY < len(tower.markers):
            raise WeakSeed("the answer has a control token")
        if best[-1, 0] - best[-1, 1] < MIN_MARGIN or gap.smallest < MIN_ROUTER_GAP:
            raise WeakSeed("a token or an expert is a near-tie")
    if not prompt.is_steady(ids[:-1]):
        raise WeakSeed("a rounding is a near-tie")
    logprobs = [[round(value, 6) for value in row] for row in best.tolist()]
    return {"prompt_tokens": prompt.length, "greedy_ids": ids, "top_logprobs": logprobs}


def has_moved(prompt: Prompt, recorded: Json) -> bool:
    best = best_logprobs(prompt.logits(recorded["greedy_ids"][:-1]))
    return not (best - torch.tensor(recorded["top_logprobs"])).abs().max() < MIN_EFFECT


def neutral_value(tensor: Any) -> float:
    """What leaves out a limit, a norm's weights, or anything else."""
    if tensor.dim() == 0:
        return math.copysign(math.inf, tensor)
    return float(tensor.dim() == 1 and tensor.mean() > 0.5)


def measure(tower: Tower, reference: TowerReference, folder: Path) -> Json:
    prompts, answers = {}, {}
    for name, items in tower.questions().items():
        text, files = write_question(tower, items, folder / name)
        prompts[name] = reference.read(text, files)
        answers[name] = answer(tower, prompts[name])
        if not has_moved(reference.read(text, files[::-1]), answers[name]):
            raise WeakSeed(f"the order of the {name} has no effect")
    assert reference.weights
    for name, tensor in reference.weights.items():
        kept = tensor.clone()
        tensor.fill_(neutral_value(tensor))
        matters = any(has_moved(prompts[question], answers[question]) for question in prompts)
        tensor.copy_(kept)
        if not matters and not re.search(tower.inert, name):
            raise WeakSeed(f"{name} has no effect")
    return answers


def record(name: str, vendor: Path | None) -> None:
    tower = TOWERS[name]
    module = importlib.import_module(f"tests.compare.references.{tower.reference}")
    for seed in range(MAX_SEEDS):
        with tempfile.TemporaryDirectory() as temporary:
            folder = tower.write(Path(temporary), tower.tensors(seed))
            reference = module.load_tower(tower, folder, vendor)
            try:
                result = {"seed": seed, **reference.source, **measure(tower, reference, folder)}
                break
            except WeakSeed as reason:
                print(f"{name}: not seed {seed}, since {reason}", flush=True)
    else:
        raise SystemExit(f"{name}: none of {MAX_SEEDS} seeds will do")
    lines = [f'  "{key}": {json.dumps(value)}' for key, value in result.items()]
    (EXPECTED / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"{name}: seed {seed}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="+", choices=TOWERS, metavar="NAME")
    parser.add_argument("--vendor", type=Path, help="the folder of the vendor's own model files")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with torch.no_grad():
        for name in args.names:
            record(name, args.vendor)


if __name__ == "__main__":
    main()
