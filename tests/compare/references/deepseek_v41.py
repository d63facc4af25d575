"""DeepSeek's inference/model.py, from revision 5254448 of the V4.1-Flash repository or a later one.

Earlier ones read another layer's index keys in every second step of decoding.
"""

import dataclasses
import functools
import importlib
import sys
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from tests.compare.references import PROMPT_TOKENS, Reference, deepseek_kernels
from tests.fixtures.folder import released_name
from tests.fixtures.shapes import Json
from tests.fixtures.tokenizer import tokenizer_json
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


def build(config: Json, folder: Path) -> Any:
    sys.path.insert(0, str(folder))
    sys.modules["kernel"] = deepseek_kernels
    vendor: Any = importlib.import_module("model")
    vendor.ParallelEngramEmbedding = torch.nn.Embedding  # in place of FP8 rows with scales
    given = config | config["rope_scaling"]
    keys = {f.name: SPELLINGS.get(f.name, f.name) for f in dataclasses.fields(vendor.ModelArgs)}
    settings = {name: given[key] for name, key in keys.items() if key in given}
    settings |= {"dtype": "bf16", "expert_dtype": None, "max_batch_size": 1, "temperature": 0}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(tokenizer_json())
    )
    model = vendor.Transformer(vendor.ModelArgs(**settings), tokenizer)
    model.head.forward = functools.partial(model.head.forward, full_logits=True)
    return model


def load(config: Json, tensors: Tensors, folder: Path | None) -> Reference:
    if not folder:
        raise SystemExit("deepseek_v41 needs --vendor, the folder that holds model.py")
    model = build(config, folder)
    weights = {released_name(name, config): torch.tensor(t) for name, t in tensors.items()}
    model.load_state_dict(weights, assign=True)  # and so in float32

    def logits(ids: list[int], start: int = 0) -> Any:
        return model(torch.tensor([ids]), start)[1][0]

    def decoded(ids: list[int]) -> Any:
        rows = [logits(ids[:PROMPT_TOKENS])]
        return torch.cat(rows + [logits([ids[i]], i) for i in range(PROMPT_TOKENS, len(ids))])

    def jittered(ids: list[int]) -> Any:
        deepseek_kernels.jitter = JITTER
        result = logits(ids)
        deepseek_kernels.jitter = 0
        return result

    def is_steady(ids: list[int]) -> bool:
        torch.manual_seed(0)
        exact, others = logits(ids), [*TRIALS * [jittered], decoded]
        return all((other(ids) - exact).abs().max() < MOST_CHANGE for other in others)

    return Reference({"vendor": "inference/model.py"}, logits, is_steady)
