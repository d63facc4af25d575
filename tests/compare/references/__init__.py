"""Implementations by others, from which record_oracles.py and record_towers.py take their values.

For the first, a module has `load(config, tensors, vendor_folder)`. A family with no module of its
own uses from_transformers. For the second, the module that a Tower names has
`load_tower(tower, model_folder, vendor_folder)`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROMPT_TOKENS, NEW_TOKENS = 48, 24


@dataclass(frozen=True)
class Reference:
    source: dict[str, str]  # for the head of expected.json
    logits: Callable[[list[int]], Any]  # a row for each token
    # False if another order of evaluation may give other results for these tokens.
    is_steady: Callable[[list[int]], bool] = lambda _: True


@dataclass(frozen=True)
class Prompt:
    length: int  # in tokens, with those of its images and sounds
    # For the tokens that follow: a row for the prompt's last token, and one for each of those.
    logits: Callable[[list[int]], Any]
    is_steady: Callable[[list[int]], bool] = lambda _: True  # as a Reference's


@dataclass(frozen=True)
class TowerReference:
    source: dict[str, str]
    # From what the chat template wrote, and the PNG and WAV files that stand in it.
    read: Callable[[str, list[Path]], Prompt]
    weights: dict[str, Any]  # the towers' own tensors, which the recorder changes in place
