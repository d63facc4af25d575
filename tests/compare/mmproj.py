"""Holds Larder to each tower's recorded answers, from GGUF pairs that two converters write.

    python -m tests.compare.mmproj LLAMA_CPP [TOWER...] [--folder FOLDER] [--mtmd PROGRAM]

LLAMA_CPP is the source folder that holds convert_hf_to_gguf.py, which needs torch and transformers.
Each tiny model is converted to F32 by it and by `larder convert`. Both pairs must give the recorded
log-probabilities to 1e-3, and the two mmproj files must hold the same tensors.

--folder names a real model instead, whose pairs must answer as the folder does. --mtmd names
llama-mtmd-cli, which must then give the same words from Larder's pair.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np

from tests.compare.llama_cpp import CONVERTER
from tests.e2e.support import GREEDY, LARDER, serve
from tests.e2e.test_towers import check
from tests.fixtures.media import picture, user_message
from tests.fixtures.shapes import Json
from tests.fixtures.towers import write_tower

CLASSES = {
    "idefics3": "Idefics3ForConditionalGeneration",
    "qwen3_5": "Qwen3_5ForConditionalGeneration",
    "qwen3_5_moe": "Qwen3_5MoeForConditionalGeneration",
    "qwen4_exp": "Qwen4ExpForConditionalGeneration",
}
QUESTION = "What colours do you see?"
WORDS = 12


def run(command: list[str | Path], folder: Path | None = None) -> str:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{command[0]} failed:\n{result.stderr[-3000:]}")
    return result.stdout


def convert(folder: Path, work: Path, source: Path, script: list[str]) -> dict[str, Path]:
    ours, theirs = work / "ours/m.gguf", work / "theirs/m.gguf"
    ours.parent.mkdir()
    theirs.parent.mkdir()
    run([LARDER, "convert", folder, ours, "--expert-type", "f32", "--dense-type", "f32"])
    command: list[str | Path] = [sys.executable, *script, folder, "--outtype", "f32", "--outfile"]
    run([*command, theirs], source)
    run([*command, theirs.with_name("mmproj-m.gguf"), "--mmproj"], source)
    return {"larder convert": ours, "llama.cpp's converter": theirs}


def differing_tensors(models: dict[str, Path]) -> list[str]:
    ours, theirs = (
        {t.name: t for t in gguf.GGUFReader(model.with_name("mmproj-m.gguf")).tensors}
        for model in models.values()
    )
    return sorted(ours.keys() ^ theirs.keys()) + [
        name
        for name in ours.keys() & theirs.keys()
        if not np.array_equal(
            *(gguf.dequantize(t[name].data, t[name].tensor_type) for t in (ours, theirs))
        )
    ]


def compare_tiny(name: str, work: Path, source: Path) -> Iterator[tuple[str, bool]]:
    folder = write_tower(name, work / "folder")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"architectures": [CLASSES[name]]}))
    models = convert(folder, work, source, ["-c", CONVERTER])
    differing = differing_tensors(models)
    yield f"the mmproj files differ in {differing or 'no tensor'}", not differing
    for maker, model in models.items():
        try:
            check(name, model, "--log-level", "warning")
            yield f"the pair from {maker} follows the reference", True
        except AssertionError as error:
            yield f"the pair from {maker}: {error}", False


def answer(model: Path) -> Json:
    request = {"messages": [user_message(picture((512, 128)), QUESTION)], "logprobs": True}
    with serve(model, "--kv-type", "f32", "--log-level", "warning") as server:
        reply = server.call("/v1/chat/completions", GREEDY | request | {"max_tokens": WORDS})
    choice: Json = reply["choices"][0]
    return choice | {"scores": np.array([t["logprob"] for t in choice["logprobs"]["content"]])}


def compare_real(args: argparse.Namespace, work: Path) -> Iterator[tuple[str, bool]]:
    models = convert(args.folder.resolve(), work, args.source, ["convert_hf_to_gguf.py"])
    differing = differing_tensors(models)
    yield f"the mmproj files differ in {differing or 'no tensor'}", not differing
    wanted = answer(args.folder)
    for maker, model in models.items():
        got = answer(model)
        worst = np.abs(got["scores"] - wanted["scores"]).max()
        line = f"the pair from {maker} says {got['message']['content']!r}, off by {worst:.1e}"
        yield line, got["token_ids"] == wanted["token_ids"] and worst <= 1e-3
    if args.mtmd:
        (work / "picture.png").write_bytes(picture((512, 128)))
        flags = ["--image", work / "picture.png", "-p", QUESTION, "--temp", "0", "-n", str(WORDS)]
        said = [
            run([args.mtmd, "-m", model, "--mmproj", model.with_name("mmproj-m.gguf"), *flags])
            for model in models.values()
        ]
        yield f"llama.cpp says {said[0].strip()!r} from Larder's pair", said[0] == said[1]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path, help="the folder that holds convert_hf_to_gguf.py")
    parser.add_argument("towers", nargs="*", default=list(CLASSES))
    parser.add_argument("--folder", type=Path, help="a released model")
    parser.add_argument("--mtmd", type=Path, help="llama-mtmd-cli, for --folder")
    args = parser.parse_args()
    if unknown := set(args.towers) - CLASSES.keys():
        parser.error(f"llama.cpp has no converter for {', '.join(sorted(unknown))}")
    failures = 0
    for name in ["released"] if args.folder else args.towers:
        with tempfile.TemporaryDirectory() as scratch:
            work = Path(scratch)
            results = (
                compare_real(args, work) if args.folder else compare_tiny(name, work, args.source)
            )
            for line, held in results:
                print("ok  " if held else "FAIL", f"{name:15}", line, flush=True)
                failures += not held
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
