"""transformers' own classes. Inkling needs 5.27, where 5.17 norms its embedding twice."""

import json
import re
import tempfile
from pathlib import Path

import torch
import transformers

from tests.compare.references import Reference
from tests.fixtures.folder import released_config, write_folder
from tests.fixtures.shapes import Json
from tests.fixtures.weights import Tensors

# These load only with their towers, which are kept small and never run.
TOWERS: dict[str, Json] = {
    "glm5_next": {"vision_config": {"depth": 0, "out_hidden_size": 32}},
    "inkling": {"vision_config": {"patch_size": 2, "n_layers": 3}},
}


def translated(config: Json) -> Json:
    """transformers reads only the released ratios from compress_ratios, and 128 is too long."""
    if config["model_type"] != "deepseek_v4":
        return config
    ratios = config["compress_ratios"]
    released = [128 if ratio > 4 else ratio for ratio in ratios]
    return config | {"compress_ratios": released, "compress_rate_hca": max(ratios)}


def load(config: Json, tensors: Tensors, _: Path | None) -> Reference:
    towers = TOWERS.get(config["model_type"], {})
    kind = transformers.AutoModelForImageTextToText if towers else transformers.AutoModelForCausalLM
    with tempfile.TemporaryDirectory() as folder:
        write_folder(Path(folder), config, tensors)
        document = released_config(translated(config)) | towers
        Path(folder, "config.json").write_text(json.dumps(document))
        model, complaints = kind.from_pretrained(
            folder,
            dtype=torch.float32,
            attn_implementation="eager",
            experts_implementation="eager",
            use_kernels=False,
            output_loading_info=True,
        )
    missing = complaints["missing_keys"]
    complaints["missing_keys"] = [key for key in missing if not re.search("vis|audio", key)]
    if any(complaints.values()):
        raise SystemExit(f"transformers did not load the checkpoint cleanly: {complaints}")
    return Reference(
        {"transformers": transformers.__version__},
        lambda ids: model(input_ids=torch.tensor([ids]), use_cache=False).logits[0],
    )
