"""Records what transformers' MtpModel drafts for the tiny models with a draft head.

    python -m tests.compare.record_drafts

A case is a prompt and an answer of six tokens. The head drafts the second to the fourth, each from
its own output for the one before, and the sixth from the model's hidden states again. Like
llama.cpp, it is given zeros for the hidden state before the first token. Needs torch and
transformers 5.27.
"""

import json
import random
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.modeling_layers import MtpModel

from tests.fixtures.draft_heads import HEADED, RECORDED, headed_model, write_headed_folder
from tests.fixtures.shapes import Json

PROMPT_LENGTHS = [1, 5, 20, 37, 70]
DEPTH, MIN_MARGIN = 3, 0.02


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


def main() -> None:
    torch.set_num_threads(1)
    entries = [f'"transformers": "{transformers.__version__}"']
    for family in HEADED:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            model, head = load(family, Path(folder))
            cases = [json.dumps(find_case(model, head, length)) for length in PROMPT_LENGTHS]
        entries.append(f'"{family}": [\n    ' + ",\n    ".join(cases) + "\n  ]")
    RECORDED.write_text("{\n  " + ",\n  ".join(entries) + "\n}\n")


if __name__ == "__main__":
    main()
