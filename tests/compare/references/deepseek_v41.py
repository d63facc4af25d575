"""DeepSeek's inference/model.py, from revision 5254448 of the V4.1-Flash repository or a later one.

Earlier ones read another layer's index keys in every second step of decoding. Images go through its
image_processor.py and vision.py, in float32 like the rest.
"""

import dataclasses
import functools
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import tokenizers
import torch
import transformers
from safetensors.torch import load_file

from tests.compare.references import (
    PROMPT_TOKENS,
    Prompt,
    Reference,
    TowerReference,
    deepseek_kernels,
)
from tests.fixtures.folder import released_name
from tests.fixtures.shapes import Json
from tests.fixtures.tokenizer import tokenizer_json
from tests.fixtures.tower import Tower
from tests.fixtures.weights import Tensors

# A value near the middle of two rounded ones may go either way, and much follows from that.
JITTER, TRIALS, MOST_CHANGE = 1e-6, 12, 5e-4
# The vendor's names for the settings that config.json spells differently.
SPELLINGS = {
    "dim": "hidden_size",
    "moe_inter_dim": "moe_intermediate_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "n_activated_experts": "num_experts_per_tok",
    "score_func": "scoring_func",
    "route_scale": "routed_scaling_factor",
    "rope_head_dim": "qk_rope_head_dim",
    "norm_eps": "rms_norm_eps",
    "window_size": "sliding_window",
    "kv_source_layers": "kv_source_layer_ids",
    "index_source_layers": "index_source_layer_ids",
    "candidate_source_layer": "candidate_source_layer_id",
    "engram_pad_id": "engram_pad_token_id",
    "max_seq_len": "max_position_embeddings",
    "original_seq_len": "original_max_position_embeddings",
    "rope_factor": "factor",
}
# And for those of vision_config, after "vision_".
VISION_SPELLINGS = {
    "num_hidden_layers": "n_layers",
    "hidden_size": "dim",
    "num_attention_heads": "n_heads",
    "intermediate_size": "inter_dim",
    "max_image_tokens": "max_n_token",
}
TEXT_TYPE = -1  # of a token outside any image
NEEDS_VENDOR = "deepseek_v41 needs --vendor, the folder that holds model.py"


def build_with(config: Json, folder: Path, tokenizer: Any, **more: Any) -> tuple[Any, Any]:
    """The model, without its weights, and its settings."""
    sys.path[:0] = [str(folder), str(folder.parent / "encoding")]
    sys.modules["kernel"] = deepseek_kernels
    vendor: Any = importlib.import_module("model")
    vendor.ParallelEngramEmbedding = torch.nn.Embedding  # in place of FP8 rows with scales
    given = config | config["rope_scaling"]
    keys = {f.name: SPELLINGS.get(f.name, f.name) for f in dataclasses.fields(vendor.ModelArgs)}
    settings = {name: given[key] for name, key in keys.items() if key in given}
    settings |= {"dtype": "bf16", "expert_dtype": None, "max_batch_size": 1, "temperature": 0}
    args = vendor.ModelArgs(**settings, **more)
    model = vendor.Transformer(args, tokenizer)
    model.head.forward = functools.partial(model.head.forward, full_logits=True)
    return model, args


def build(config: Json, folder: Path) -> Any:
    """For text alone, with the tiny models' usual tokenizer."""
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(tokenizer_json())
    )
    return build_with(config, folder, tokenizer)[0]


def withstands_jitter(logits: Callable[[], Any]) -> bool:
    torch.manual_seed(0)
    exact = logits()
    with mock.patch.object(deepseek_kernels, "jitter", JITTER):
        return all((logits() - exact).abs().max() < MOST_CHANGE for _ in range(TRIALS))


def load(config: Json, tensors: Tensors, folder: Path | None) -> Reference:
    if not folder:
        raise SystemExit(NEEDS_VENDOR)
    model = build(config, folder)
    weights = {released_name(name, config): torch.tensor(t) for name, t in tensors.items()}
    model.load_state_dict(weights, assign=True)  # and so in float32

    def logits(ids: list[int], start: int = 0) -> Any:
        return model(torch.tensor([ids]), start)[1][0]

    def is_steady(ids: list[int]) -> bool:
        rows = [logits(ids[:PROMPT_TOKENS])]
        decoded = torch.cat(rows + [logits([ids[i]], i) for i in range(PROMPT_TOKENS, len(ids))])
        change = float((decoded - logits(ids)).abs().max())
        return change < MOST_CHANGE and withstands_jitter(lambda: logits(ids))

    return Reference({"vendor": "inference/model.py"}, logits, is_steady)


def load_tower(tower: Tower, folder: Path, vendor: Path | None) -> TowerReference:
    if not vendor:
        raise SystemExit(NEEDS_VENDOR)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    given = tower.settings["vision_config"]
    vision = {f"vision_{VISION_SPELLINGS.get(key, key)}": given[key] for key in given}
    token = tower.settings["image_token_id"]
    model, args = build_with(tower.config, vendor, tokenizer, image_token_id=token, **vision)
    model.load_state_dict(load_file(folder / "model.safetensors"), assign=True)
    prepare = importlib.import_module("image_processor").prepare_vl_inputs

    def read(text: str, files: list[Path]) -> Prompt:
        with mock.patch.object(torch, "bfloat16", torch.float32):  # the pixels' type
            records = [{"data": file.read_bytes()} for file in files]
            ids, types, images = prepare(text, records, tokenizer, args)

        def logits(more: list[int]) -> Any:
            all_types = torch.tensor([types + [TEXT_TYPE] * len(more)])
            return model(torch.tensor([ids + more]), 0, [images], all_types)[1][0, len(ids) - 1 :]

        return Prompt(len(ids), logits, lambda more: withstands_jitter(lambda: logits(more)))

    state = model.state_dict()
    weights = {name: state[name] for name, _ in tower.shapes()}
    return TowerReference({"vendor": "inference/model.py"}, read, weights)
