"""transformers' own classes. Inkling needs 5.27, where 5.17 norms its embedding twice."""

import json
import re
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from tests.compare.references import Reference
from tests.fixtures.family import NOTHING
from tests.fixtures.folder import released_config, write_folder
from tests.fixtures.shapes import Json
from tests.fixtures.weights import Tensors

# These load only with their towers, which are kept small and never run.
VIT = {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
INKLING2_VIT = VIT | {"patch_size": 2, "projection_hidden_dim": 32, "text_hidden_size": 128}
TOWERS: dict[str, Json] = {
    "glm5_next": {"vision_config": {"depth": 0, "out_hidden_size": 32}},
    "inkling": {"vision_config": {"patch_size": 2, "n_layers": 3}},
    "inkling2": {"vision_config": INKLING2_VIT},
    "inkling2_loop": {"vision_config": INKLING2_VIT},
    "minimax_m3_vl": {"vision_config": VIT, "projector_hidden_size": 32},
    "mistral_large4": {"vision_config": VIT | {"head_dim": 16}},
    "muse_spark": {
        "vision_config": VIT,
        "audio_config": {
            "num_hidden_layers": 1,
            "patch_sizes": [2],
            "hidden_sizes": [32],
            "depths": [1],
            "out_hidden_size": 128,
        },
        "out_hidden_size": 128,
        "projector_hidden_size": 32,
    },
}
IN_TOWERS = "vis|audio|projector"


def translated(config: Json) -> Json:
    """transformers takes the release's values for these settings, whatever the config says."""
    if config["model_type"] == "deepseek_v4":  # a ratio of 128 is too long
        ratios = config["compress_ratios"]
        released = [128 if ratio > 4 else ratio for ratio in ratios]
        return config | {"compress_ratios": released, "compress_rate_hca": max(ratios)}
    if config["model_type"] == "mimo_v2_flash":
        kinds = ("full_attention", "sliding_attention")
        return config | {
            "layer_types": [kinds[i] for i in config["hybrid_layer_pattern"]],
            "mlp_layer_types": [("dense", "sparse")[i] for i in config["moe_layer_freq"]],
        }
    if config["model_type"].startswith("inkling2"):
        local, layers = config["local_layer_ids"], range(config["num_hidden_layers"])
        return config | {
            "layer_types": ["hybrid_sliding" if i in local else "hybrid" for i in layers]
        }
    return config


def open_folder(kind: Any, folder: Path, may_lack: str = NOTHING) -> Any:
    model, complaints = kind.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        use_kernels=False,
        output_loading_info=True,
    )
    missing = complaints["missing_keys"]
    complaints["missing_keys"] = [key for key in missing if not re.search(may_lack, key)]
    if any(complaints.values()):
        raise SystemExit(f"transformers did not load the checkpoint cleanly: {complaints}")
    return model


def build(config: Json, tensors: Tensors) -> Any:
    towers = TOWERS.get(config["model_type"], {})
    kind = transformers.AutoModelForImageTextToText if towers else transformers.AutoModelForCausalLM
    with tempfile.TemporaryDirectory() as folder:
        write_folder(Path(folder), config, tensors)
        document = released_config(translated(config)) | towers
        Path(folder, "config.json").write_text(json.dumps(document))
        return open_folder(kind, Path(folder), IN_TOWERS)


def load(config: Json, tensors: Tensors, _: Path | None) -> Reference:
    model = build(config, tensors)
    return Reference(
        {"transformers": transformers.__version__},
        lambda ids: model(input_ids=torch.tensor([ids]), use_cache=False).logits[0],
    )
