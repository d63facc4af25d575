"""Records what the tiny models' draft heads draft, in tests/fixtures/draft_heads.json.

    python -m tests.compare.record_drafts VENDOR

A case is a prompt and an answer of six tokens. With transformers' MtpModel, the head drafts the
second to the fourth, each from its own output for the one before, and the sixth from the model's
hidden states again. Like llama.cpp, it is given zeros for the hidden state before the first token.
VENDOR holds DeepSeek V4.1's model.py, whose head drafts the last five at once. Needs torch and
transformers 5.27.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.modeling_layers import MtpModel

from tests.compare.references import deepseek_kernels, deepseek_v41
from tests.fixtures.draft_heads import (
    BLOCK_HEADED,
    HEADED,
    RECORDED,
    headed_model,
    write_headed_folder,
)
from tests.fixtures.folder import released_name
from tests.fixtures.shapes import Json

PROMPT_LENGTHS = [1, 5, 20, 37, 70]
DEPTH, MIN_MARGIN = 3, 0.02
MIN_BLOCK_MARGIN = 0.1  # its keys are rounded


def load(family: str, folder: Path) -> tuple[Any, Any]:
    model = transformers.AutoModelForCausalLM.from_pretrained(
        write_headed_folder(folder, *headed_model(family)),
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        use_kernels=False,
    )
    # transformers knows the head by its place in the released model, or not at all.
    config = model.config
    model._keys_to_ignore_on_load_unexpected = [r"^mtp\.", rf"layers\.{config.num_hidden_layers}\."]
    config.num_mtp_layers = 1
    config.mtp_layer_types = (getattr(config, "layer_types", None) or ["full_attention"])[-1:]
    config.mtp_mlp_layer_types = ["sparse"]
    head = MtpModel.from_pretrained(model, device_map={"": "cpu"}).eval()
    if family == "glm_moe_dsa":  # whose layers return their indexer's picks too
        head.layers[0].mtp_block.register_forward_hook(lambda _, __, result: result[0])
    return model, head


def draft(model: Any, head: Any, tokens: list[int], depth: int) -> list[int] | None:
    """None for a near-tie."""
    hidden = model.model(input_ids=torch.tensor([tokens[:-1]]), use_cache=False).last_hidden_state
    hidden = torch.cat([torch.zeros_like(hidden[:, :1]), hidden], dim=1)
    ids = list(tokens)
    for _ in range(depth):
        positions = torch.arange(len(ids))[None]
        output = head.forward_layer(0, hidden, positions, None, input_ids=torch.tensor([ids]))
        best = model.lm_head(output[0, -1]).topk(2)
        if best.values[0] - best.values[1] < MIN_MARGIN:
            return None
        ids.append(int(best.indices[0]))
        hidden = torch.cat([hidden, output[:, -1:]], dim=1)
    return ids[len(tokens) :]


def find_case(model: Any, head: Any, length: int) -> Json:
    """No token comes twice, so that a penalty can force the answer and no n-gram drafts it."""
    choices = random.Random(length)
    while True:
        *prompt, first, fifth = choices.sample(range(4, 512), length + 2)
        answer = [first, *(draft(model, head, [*prompt, first], DEPTH) or []), fifth]
        answer += draft(model, head, prompt + answer, 1) or []
        if len(set(prompt + answer)) == length + DEPTH + 3:
            return {"prompt": prompt, "answer": answer}


def load_block_head(vendor: Path) -> Any:
    config, tensors = headed_model(BLOCK_HEADED)
    spelled = {
        "n_mtp_layers": config["num_nextn_predict_layers"],
        "dspark_n_activated_experts": config["dspark_num_experts_per_tok"],
    }
    model = deepseek_v41.build(config | spelled, vendor)
    weights = {released_name(name, config): torch.tensor(t) for name, t in tensors.items()}
    for stage in range(len(model.mtp)):
        for name in ("embed.weight", "head.weight"):
            weights[f"mtp.{stage}.{name}"] = weights[name]
    model.load_state_dict(weights, assign=True)
    return model


def draft_block(model: Any, prompt: list[int], first: int, jitter: float) -> list[int]:
    """Empty for a near-tie. The vendor's head takes the last position alone."""
    deepseek_kernels.jitter = jitter
    hidden, ids = model(torch.tensor([prompt]))[2], torch.tensor([first])
    model.forward_spec(ids, hidden[:, :-1])
    drafts, logits, _ = model.forward_spec(ids, hidden[:, -1:], len(prompt) - 1)
    best = logits[0].topk(2).values
    return drafts[0, 1:].tolist() if (best[:, 0] - best[:, 1]).min() > MIN_BLOCK_MARGIN else []


def find_block_case(model: Any, length: int) -> Json:
    choices = random.Random(length)
    while True:
        *prompt, first = choices.sample(range(4, 512), length + 1)
        drafts = draft_block(model, prompt, first, 0)
        if len({*prompt, first, *drafts}) == length + 6 and all(
            draft_block(model, prompt, first, deepseek_v41.JITTER) == drafts for _ in range(3)
        ):
            return {"prompt": prompt, "answer": [first, *drafts]}


def find_cases(family: str, vendor: Path) -> list[Json]:
    if family == BLOCK_HEADED:
        model = load_block_head(vendor)
        return [find_block_case(model, max(2, length)) for length in PROMPT_LENGTHS]
    with tempfile.TemporaryDirectory() as folder:
        model, head = load(family, Path(folder))
        return [find_case(model, head, length) for length in PROMPT_LENGTHS]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("vendor", type=Path)
    args = parser.parse_args()
    torch.set_num_threads(1)
    entries = [f'"transformers": "{transformers.__version__}"']
    for family in [*HEADED, BLOCK_HEADED]:
        with torch.no_grad():
            cases = map(json.dumps, find_cases(family, args.vendor))
        entries.append(f'"{family}": [\n    ' + ",\n    ".join(cases) + "\n  ]")
    RECORDED.write_text("{\n  " + ",\n  ".join(entries) + "\n}\n")


if __name__ == "__main__":
    main()
