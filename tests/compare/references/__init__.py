"""Implementations by others, from which record_oracles.py takes its values.

Each module has `load(config, tensors, vendor_folder)`. A family with no module of its own uses
from_transformers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

PROMPT_TOKENS, NEW_TOKENS = 48, 24


@dataclass(frozen=True)
class Reference:
    source: dict[str, str]  # for the head of expected.json
    logits: Callable[[list[int]], Any]  # a row for each token
    # False if another order of evaluation may give other results for these tokens.
    is_steady: Callable[[list[int]], bool] = lambda _: True
