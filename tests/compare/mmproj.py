"""Holds Larder to each tower's recorded answers, from GGUF pairs that two converters write.

    python -m tests.compare.mmproj LLAMA_CPP [TOWER...] [--folder FOLDER]

LLAMA_CPP is the source folder that holds convert_hf_to_gguf.py, which needs torch and transformers.
Each tiny model is converted to F32 by it and by `larder convert`. Both pairs must give the recorded
log-probabilities to 1e-3, and the two mmproj files must hold the same tensors. The tiny models
differ from the releases in settings that llama.cpp's converter drops, so those in DROPPED are
copied from Larder's files to its.

--folder names a real model instead, whose pairs must answer as the folder does.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np

from tests.compare.llama_cpp import CONVERTER
from tests.e2e.support import GREEDY, LARDER, serve
from tests.e2e.towers import check
from tests.fixtures.media import picture, user_message
from tests.fixtures.shapes import Json
from tests.fixtures.tower import amend
from tests.fixtures.towers import write_tower

CLASSES = {
    "idefics3": "Idefics3ForConditionalGeneration",
    "qwen3_5": "Qwen3_5ForConditionalGeneration",
    "qwen3_5_moe": "Qwen3_5MoeForConditionalGeneration",
    "qwen4_exp": "Qwen4ExpForConditionalGeneration",
    "gemma4": "Gemma4ForConditionalGeneration",
    "gemma4_e": "Gemma4ForConditionalGeneration",
    "gemma4_unified": "Gemma4UnifiedForConditionalGeneration",
    "glm5_next": "Glm5NextForConditionalGeneration",
    "kimi_k25": "KimiK25ForConditionalGeneration",
    "kimi_k3": "KimiK31ForConditionalGeneration",  # llama.cpp has this tower only for K3.1
    "inkling2": "Inkling2ForConditionalGeneration",
    "deepseek_v41": "DeepseekV41ForCausalLM",
}
# Its converter of these language models takes only a release, so Larder's file stands in.
ONLY_TOWERS = ("glm5_next", "kimi_k3", "deepseek_v41")
DROPPED = (
    *("image_min_pixels", "image_max_pixels", "max_soft_tokens", "max_image_tokens"),
    *("patch_limit_on_one_side", "projector_ln_eps", "rope_theta", "pad_token_id"),
)
# A projector's layers are named as a tower's are, so the table of names needs more than two.
PATCHES = """
import gguf
gguf.get_tensor_name_map = lambda arch, count: gguf.TensorNameMap(arch, max(count, 4))
"""
QUESTION = "What colours do you see?"
WORDS = 12
MMPROJ = "mmproj-m.gguf"


def run(command: list[str | Path], folder: Path | None = None) -> None:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{command[0]} failed:\n{result.stderr[-3000:]}")


def convert_ours(folder: Path, work: Path) -> dict[str, Path]:
    ours, theirs = work / "ours/m.gguf", work / "theirs/m.gguf"
    ours.parent.mkdir()
    theirs.parent.mkdir()
    run([LARDER, "convert", folder, ours, "--expert-type", "f32", "--dense-type", "f32"])
    return {"larder convert": ours, "llama.cpp's converter": theirs}


def convert_theirs(source: Path, folder: Path, output: Path, *flags: str, tiny: bool) -> None:
    script = ["convert_hf_to_gguf.py"]
    if tiny:
        script = ["-c", CONVERTER.replace("import transformers", "import transformers" + PATCHES)]
    run([sys.executable, *script, folder, "--outtype", "f32", "--outfile", output, *flags], source)


def spelled_out(name: str) -> dict[str, Json]:
    """The defaults of transformers' classes that the converter wants written."""
    vision: Json = {}
    other: Json = {}
    levels = {"image_mean": 3 * [0.5], "image_std": 3 * [0.5]}
    if name == "idefics3":
        vision = {"model_type": "idefics3_vision"}
        other = {"text_config": {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}}
    elif name.startswith("gemma4"):
        levels = {"image_mean": 3 * [0.0], "image_std": 3 * [1.0]}
        if name == "gemma4_unified":
            vision, other = {"pooling_kernel_size": 3}, {"audio_config": {"audio_embed_dim": 8}}
    elif name == "glm5_next":
        vision = {"patch_size": 14, "hidden_act": "silu"}
        levels = {
            "image_mean": [0.48145466, 0.4578275, 0.40821073],
            "image_std": [0.26862954, 0.26130258, 0.27577711],
        }
    elif name == "kimi_k3":
        vision = {"norm_type": "rmsnorm", "mm_projector_type": "patchmergerv2"}
    elif name == "inkling2":
        vision = {"layer_norm_eps": 1e-5}
    elif name == "deepseek_v41":  # it insists on the release's, and writes neither
        vision = {"max_image_tokens": 1024, "rope_theta": 10000}
    config = {"architectures": [CLASSES[name]], "vision_config": vision} | other
    return {"config.json": config, "preprocessor_config.json": levels}


def copy_dropped(ours: Path, theirs: Path) -> None:
    old = gguf.GGUFReader(theirs)
    dropped = {k: v for k, v in gguf.GGUFReader(ours).fields.items() if k.endswith(DROPPED)}
    fields = dropped | dict(old.fields)
    writer = gguf.GGUFWriter(theirs.with_suffix(".new"), fields["general.architecture"].contents())
    for key, field in fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in old.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    theirs.with_suffix(".new").rename(theirs)


def differing_tensors(models: dict[str, Path]) -> list[str]:
    ours, theirs = (
        {
            tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type)
            for tensor in gguf.GGUFReader(model.with_name(MMPROJ)).tensors
        }
        for model in models.values()
    )
    return sorted(ours.keys() ^ theirs.keys()) + [
        name for name in ours.keys() & theirs.keys() if not np.array_equal(ours[name], theirs[name])
    ]


def compare_tiny(name: str, work: Path, source: Path) -> Iterator[tuple[str, bool]]:
    folder = write_tower(name, work / "folder")
    models = convert_ours(folder, work)
    ours, theirs = models.values()
    amend(folder, spelled_out(name))
    if name in ONLY_TOWERS:
        shutil.copy(ours, theirs)
    else:
        flags = ["--no-mtp"] if name.startswith("qwen") else []
        convert_theirs(source, folder, theirs, *flags, tiny=True)
    convert_theirs(source, folder, theirs.with_name(MMPROJ), "--mmproj", tiny=True)
    for file in (ours.name, MMPROJ):
        copy_dropped(ours.with_name(file), theirs.with_name(file))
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
    folder = args.folder.resolve()
    models = convert_ours(folder, work)
    theirs = list(models.values())[1]
    convert_theirs(args.source, folder, theirs, tiny=False)
    convert_theirs(args.source, folder, theirs.with_name(MMPROJ), "--mmproj", tiny=False)
    differing = differing_tensors(models)
    yield f"the mmproj files differ in {differing or 'no tensor'}", not differing
    wanted = answer(args.folder)
    for maker, model in models.items():
        got = answer(model)
        worst = np.abs(got["scores"] - wanted["scores"]).max()
        line = f"the pair from {maker} says {got['message']['content']!r}, off by {worst:.1e}"
        yield line, got["token_ids"] == wanted["token_ids"] and worst <= 1e-3


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path, help="the folder that holds convert_hf_to_gguf.py")
    parser.add_argument("towers", nargs="*", default=list(CLASSES))
    parser.add_argument("--folder", type=Path, help="a released model")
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
