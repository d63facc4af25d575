"""Moonshot's modeling_kimi_linear.py from the Kimi K3 repository, and for images, the rest of it.

It needs transformers 4.56 and fla-core. fla's kernels need a GPU, so its own plain versions of
the recurrence and the decay stand in for them.
"""

import importlib
import sys
import types
from pathlib import Path
from typing import Any

import torch
import transformers
from fla.ops.kda.gate import naive_kda_lowerbound_gate
from fla.ops.kda.naive import naive_recurrent_kda
from PIL import Image
from safetensors.numpy import load_file

from tests.compare.references import Prompt, Reference, TowerReference
from tests.fixtures.shapes import Json
from tests.fixtures.tower import Tower
from tests.fixtures.weights import Tensors


def delta_rule(q: Any, k: Any, v: Any, g: Any, beta: Any, **given: Any) -> Any:
    """With the steps that the model asks the kernel to take first."""
    q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    decay = naive_kda_lowerbound_gate(g, given["A_log"], given["dt_bias"], given["lower_bound"])
    return naive_recurrent_kda(q, k, v, decay, beta.sigmoid())


class Convolution(torch.nn.Conv1d):  # type: ignore[misc, unused-ignore]
    def __init__(self, hidden_size: int, kernel_size: int, activation: str) -> None:
        super().__init__(hidden_size, hidden_size, kernel_size, groups=hidden_size, bias=False)
        self.activation = getattr(torch.nn.functional, activation)

    def forward(self, x: Any, **_: Any) -> Any:
        padded = torch.nn.functional.pad(x.mT, (self.kernel_size[0] - 1, 0))
        return self.activation(super().forward(padded).mT), None


class GatedNorm(torch.nn.RMSNorm):  # type: ignore[misc, unused-ignore]
    def __init__(self, width: int, eps: float, activation: str) -> None:
        super().__init__(width, eps)
        self.activation = getattr(torch, activation)

    def forward(self, x: Any, gate: Any) -> Any:
        return super().forward(x) * self.activation(gate)


def import_file(folder: Path | None, name: str) -> Any:
    """As part of a package, since the files import each other relatively."""
    if not folder:
        raise SystemExit("kimi_k3 needs --vendor, the folder that holds modeling_kimi_linear.py")
    package = sys.modules.setdefault("moonshot", types.ModuleType("moonshot"))
    package.__path__ = [str(folder)]
    vars(importlib.import_module("moonshot.modeling_kimi_linear")).update(
        chunk_kda=delta_rule, ShortConvolution=Convolution, FusedRMSNormGated=GatedNorm
    )
    return importlib.import_module(f"moonshot.{name}")


def without_padding(config: Json, tensors: Tensors) -> dict[str, Any]:
    heads = config["linear_attn_config"]["num_heads"]
    return {
        name: torch.tensor(values[:heads] if name.endswith("A_log") else values)
        for name, values in tensors.items()
    }


def load(config: Json, tensors: Tensors, folder: Path | None) -> Reference:
    vendor = import_file(folder, "modeling_kimi_linear")
    model = vendor.KimiLinearForCausalLM(vendor.KimiLinearConfig(**config)).eval()
    model.config._attn_implementation = "eager"  # the constructor insists on FlashAttention
    model.load_state_dict(without_padding(config, tensors))
    return Reference(
        {"vendor": "modeling_kimi_linear.py"},
        lambda ids: model(input_ids=torch.tensor([ids]), use_cache=False).logits[0],
    )


def load_tower(tower: Tower, folder: Path, vendor: Path | None) -> TowerReference:
    torch.compiler.set_stance("force_eager")
    whole = import_file(vendor, "modeling_kimi_k3")
    config = whole.KimiK3Config(text_config=tower.config, **tower.settings)
    model = whole.KimiK3ForConditionalGeneration(config).eval()
    model.language_model.config._attn_implementation = "eager"
    for block in model.vision_tower.encoder.blocks:
        block.attn_implementation = "eager"
    model.load_state_dict(without_padding(tower.config, load_file(folder / "model.safetensors")))
    pixels = import_file(vendor, "kimi_k3_vision_processing").KimiK3VisionProcessor
    processor = import_file(vendor, "kimi_k3_processor").KimiK3Processor(
        pixels(**tower.documents["preprocessor_config.json"]),
        transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json")),
    )

    def read(text: str, files: list[Path]) -> Prompt:
        inputs = processor(
            text=text.replace(tower.image, processor.image_placeholder),
            medias=[{"type": "image", "image": Image.open(file)} for file in files],
        )

        def all_logits(more: list[int]) -> Any:
            ids = torch.tensor([inputs["input_ids"][0].tolist() + more])
            images = inputs["pixel_values"], inputs["grid_thws"]
            return model(ids, *images, torch.ones_like(ids), use_cache=False).logits[0]

        length = len(all_logits([]))
        return Prompt(length, lambda more: all_logits(more)[length - 1 :])

    state = model.state_dict()
    weights = {name: state[name] for name, _ in tower.shapes()}
    return TowerReference({"vendor": "modeling_kimi_k3.py"}, read, weights)
