"""Moonshot's modeling_kimi_linear.py, from the Kimi K3 repository.

It needs transformers 4.56 and fla-core. fla's kernels need a GPU, so its own plain versions of
the recurrence and the decay stand in for them.
"""

import importlib
import sys
import types
from pathlib import Path
from typing import Any

import torch
from fla.ops.kda.gate import naive_kda_lowerbound_gate
from fla.ops.kda.naive import naive_recurrent_kda

from tests.compare.references import Reference
from tests.fixtures.shapes import Json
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


def import_model(folder: Path) -> Any:
    """As part of a package, since it imports its config relatively."""
    package = sys.modules.setdefault("moonshot", types.ModuleType("moonshot"))
    package.__path__ = [str(folder)]
    module = importlib.import_module("moonshot.modeling_kimi_linear")
    vars(module).update(
        chunk_kda=delta_rule, ShortConvolution=Convolution, FusedRMSNormGated=GatedNorm
    )
    return module


def load(config: Json, tensors: Tensors, folder: Path | None) -> Reference:
    if not folder:
        raise SystemExit("kimi_k3 needs --vendor, the folder that holds modeling_kimi_linear.py")
    vendor = import_model(folder)
    model = vendor.KimiLinearForCausalLM(vendor.KimiLinearConfig(**config)).eval()
    model.config._attn_implementation = "eager"  # the constructor insists on FlashAttention
    heads = config["linear_attn_config"]["num_heads"]
    model.load_state_dict(
        {
            name: torch.tensor(values[:heads] if name.endswith("A_log") else values)
            for name, values in tensors.items()
        }
    )
    return Reference(
        {"vendor": "modeling_kimi_linear.py"},
        lambda ids: model(input_ids=torch.tensor([ids]), use_cache=False).logits[0],
    )
