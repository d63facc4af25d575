"""Float32 stand-ins for the GPU kernels that DeepSeek V4.1's model.py imports from kernel.py.

The roundings of the caches and of the index queries are in force. Those of the inputs of matrix
products are not: they belong to the vendor's FP8 products, and Larder has its own.
"""

from typing import Any

import torch

fp4_gemm = fp8_gemm = None  # no weights are quantized
jitter = 0.0  # the deviation of the noise that is added before each rounding


def blocks_of(x: Any, size: int) -> tuple[Any, Any]:
    blocks = (x + jitter * torch.randn_like(x)).unflatten(-1, (-1, size))
    return blocks, blocks.abs().amax(-1, keepdim=True)


def power_of_two_above(x: Any) -> Any:
    return x.double().log2().ceil().exp2().float()


def nearest_e4m3(x: Any) -> Any:
    return x.to(torch.float8_e4m3fn).float()


def nearest_e2m1(x: Any) -> Any:
    step = torch.where(x.abs() < 2, 0.5, torch.where(x.abs() < 4, 1.0, 2.0))
    return ((x / step).round() * step).clamp(-6, 6)


def act_quant(x: Any, size: int, *_: Any) -> None:
    if x.ndim == 3:  # the window's keys, and not the groups that wo_a multiplies
        blocks, largest = blocks_of(x, size)
        scale = power_of_two_above(largest.clamp_min(1e-4) / 448)
        x.copy_((nearest_e4m3(blocks / scale) * scale).flatten(-2))


def fp4_act_quant(x: Any, size: int, _: bool, scale_dtype: Any = None) -> None:
    blocks, largest = blocks_of(x, size)
    if scale_dtype == torch.float8_e4m3fn:
        scale = nearest_e4m3((largest / 6).clamp_min(2**-9))
    else:
        scale = power_of_two_above((largest / 6).clamp_min(2**-126))
    x.copy_((nearest_e2m1(blocks / scale) * scale).flatten(-2))


def sparse_attn(queries: Any, keys: Any, sinks: Any, picks: Any, scale: float) -> Any:
    """Of one sequence. A pick of -1 is none."""
    rows = keys[0][picks[0].long()]
    scores = (queries[0] @ rows.mT * scale).masked_fill(picks[0, :, None] < 0, -torch.inf)
    with_sinks = torch.cat([scores, sinks.expand(len(rows), -1)[..., None]], -1)
    return (with_sinks.softmax(-1)[..., :-1] @ rows)[None]


def hc_split_sinkhorn(x: Any, scale: Any, base: Any, lanes: int, rounds: int, eps: float) -> Any:
    sizes = [lanes, lanes, lanes * lanes]
    read, write, mix = (x * scale.repeat_interleave(torch.tensor(sizes)) + base).split(sizes, -1)
    mix = mix.unflatten(-1, (lanes, lanes)).softmax(-1) + eps
    for axis in [-2] + (rounds - 1) * [-1, -2]:
        mix = mix / (mix.sum(axis, keepdim=True) + eps)
    return read.sigmoid() + eps, 2 * write.sigmoid(), mix
