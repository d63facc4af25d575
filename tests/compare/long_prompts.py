"""Scores a long random prompt on the tiny models, in Larder and in each family's reference.

    python -m tests.compare.long_prompts FAMILY... [--vendor FOLDER]

The recorded answers end at 72 tokens. These prompts cross spans of keys, of pooled entries and of
index keys, and hold end-of-text tokens. A near-tie between two keys or experts may go either way,
so a few positions may differ; where a model rounds its caches, many do. Needs torch and
transformers.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from tests.compare.record_oracles import load
from tests.e2e.support import serve
from tests.fixtures import FAMILIES, read_config
from tests.fixtures.folder import write_folder
from tests.fixtures.weights import draw_tensors

TOLERANCE, MOST_ASTRAY, MOST_ASTRAY_IF_ROUNDED = 1e-3, 0.01, 0.4


def compare(family: str, length: int, vendor: Path | None) -> bool:
    config = read_config(family)
    for key in config.keys() & {"max_position_embeddings", "model_max_length"}:
        config[key] = 2 * length
    ids = random.Random(0).choices([*range(4, 500), *10 * [config["eos_token_id"]]], k=length)
    wanted = load(family, config, 0, vendor).logits(ids).log_softmax(-1)[range(length - 1), ids[1:]]
    with tempfile.TemporaryDirectory() as folder:
        write_folder(Path(folder), config, draw_tensors(config, 0))
        with serve(folder, "--kv-type", "f32", "--prefill-chunk", "700") as server:
            errors = np.abs(wanted.numpy() - server.score(ids, 0)[1])
    astray = int((errors > TOLERANCE).sum())
    print(f"{family}: median {np.median(errors):.1e}, worst {errors.max():.1e}, {astray} astray")
    return astray / length <= (MOST_ASTRAY_IF_ROUNDED if family == "deepseek_v41" else MOST_ASTRAY)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("families", nargs="+", choices=FAMILIES, metavar="FAMILY")
    parser.add_argument("--vendor", type=Path, help="the folder of the vendor's own model files")
    parser.add_argument("--tokens", type=int, default=1200)
    args = parser.parse_args()
    with torch.no_grad():
        held = [compare(family, args.tokens, args.vendor) for family in args.families]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
