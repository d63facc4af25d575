"""transformers' own processors and models, from the files on. Needs torchvision and Pillow too."""

import re
import wave
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from tests.compare.references import Prompt, TowerReference
from tests.compare.references.from_transformers import open_folder, translated
from tests.fixtures.folder import released_config
from tests.fixtures.tower import Tower, amend


def read_samples(path: Path) -> Any:
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32) / 32768


def load_tower(tower: Tower, folder: Path, _: Path | None) -> TowerReference:
    amend(folder, {"config.json": released_config(translated(tower.config))})
    amend(folder, {"config.json": tower.settings})
    amend(folder, tower.translations)
    model = open_folder(transformers.AutoModelForImageTextToText, folder)
    processor = transformers.AutoProcessor.from_pretrained(folder)

    def read(text: str, files: list[Path]) -> Prompt:
        media = {
            "images": [Image.open(file) for file in files if file.suffix == ".png"],
            "audio": [read_samples(file) for file in files if file.suffix == ".wav"],
        }
        given = {key: values for key, values in media.items() if values}
        inputs = dict(processor(text=[text], return_tensors="pt", **given))
        inputs.pop("attention_mask", None)
        length = inputs["input_ids"].shape[1]

        def logits(more: list[int]) -> Any:
            longer = {
                key: torch.cat([inputs[key], torch.tensor([values], dtype=torch.long)], 1)
                for key, values in (("input_ids", more), ("mm_token_type_ids", [0] * len(more)))
                if key in inputs
            }
            return model(**inputs | longer, use_cache=False).logits[0, length - 1 :]

        return Prompt(length, logits)

    weights = {
        name: values
        for name, values in model.state_dict().items()
        if not re.search("language_model|text_model|lm_head", name)
    }
    return TowerReference({"transformers": transformers.__version__}, read, weights)
