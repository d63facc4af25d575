"""Weight types mean what the gguf package says, and bad files are refused by name."""

import json
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
import pytest

from tests.e2e.in_process import load
from tests.e2e.support import BIN, larder, private_instance, serve
from tests.fixtures import oracle_model, read_config, read_expected
from tests.fixtures.folder import write_folder
from tests.fixtures.gguf_file import MIXTURE, widened, write_gguf
from tests.fixtures.random_blocks import QUANTIZED, Type
from tests.fixtures.released_types import as_fp8, as_mxfp4
from tests.fixtures.weights import draw_tensors

Change = Callable[[bytes], bytes]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize("name", ["F32", "F16", "BF16", *(kind.name for kind in QUANTIZED)])
def test_random_bytes_decode_as_in_the_gguf_package(name: str, tmp_path: Path) -> None:
    block_columns, block_bytes = gguf.GGML_QUANT_SIZES[Type[name]]
    shape = (1024, 512 // block_columns * block_bytes)
    stored = np.random.default_rng(1).integers(0, 256, shape, np.uint8)
    writer = gguf.GGUFWriter(tmp_path / "t.gguf", "none")
    writer.add_tensor("t", stored, raw_dtype=Type[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    output = subprocess.check_output([BIN.parent / "tests/decode_driver", tmp_path / "t.gguf", "t"])
    with np.errstate(all="ignore"):  # random scales include infinities
        expected = gguf.dequantize(stored, Type[name]).ravel()
    np.testing.assert_array_equal(np.frombuffer(output, np.float32), expected)


def scores(model: Path, *flags: str) -> list[float]:
    with load(model, *flags or ("--expert-cache", "min")) as engine:
        return engine.score(read_expected("llama")["prompt_ids"], 1)[1][:-1]


@pytest.mark.parametrize(("family", "types"), [("qwen3_moe", MIXTURE), ("mixtral", QUANTIZED)])
def test_mixed_types_stay_near_their_dequantized_twin(family, types, tmp_path: Path) -> None:
    config = widened(read_config(family))
    tensors = draw_tensors(config, 0)
    [model] = write_gguf(tmp_path / "model.gguf", config, tensors, types)
    [twin] = write_gguf(tmp_path / "twin.gguf", config, tensors, types, dequantized=True)
    assert {tensor.tensor_type for tensor in gguf.GGUFReader(model).tensors} >= set(types)
    # Only the activations' rounding differs. The median ignores a rare change of expert.
    assert 0 < np.median(np.abs(np.subtract(scores(model), scores(twin)))) < 0.06


@pytest.mark.parametrize(
    ("family", "block"),
    [("deepseek_v3", (128, 128)), ("glm_moe_dsa", (48, 32)), ("qwen3_5_moe", (48, 64))],
)
def test_block_fp8_gives_the_bits_of_its_dequantized_twin(family, block, tmp_path: Path) -> None:
    config, tensors = oracle_model(family)
    stored, twin = as_fp8(tensors, block)
    fp8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": block}}
    write_folder(tmp_path / "fp8", config | fp8, stored, shards=3)
    write_folder(tmp_path / "twin", config, twin)
    for flags in ((), ("--dense-type", "q8_0")):
        assert scores(tmp_path / "fp8", *flags) == scores(tmp_path / "twin", *flags)

    del stored[lost := next(name for name in stored if name.endswith("_scale_inv"))]
    write_folder(tmp_path / "lacking", config | fp8, stored)
    assert_refused(tmp_path / "lacking", lost.removeprefix("model."), "missing")


def test_mxfp4_stays_near_its_dequantized_twin(tmp_path: Path) -> None:
    config, tensors = oracle_model("gpt_oss")
    stored, twin = as_mxfp4(tensors)
    mxfp4 = {"quantization_config": {"quant_method": "mxfp4"}}
    write_folder(tmp_path / "mxfp4", config | mxfp4, stored, shards=3)
    write_folder(tmp_path / "twin", config, twin)
    ours = scores(tmp_path / "mxfp4")
    assert 0 < np.median(np.abs(np.subtract(ours, scores(tmp_path / "twin")))) < 0.06
    assert scores(tmp_path / "mxfp4", "--isa", "reference", "--expert-cache", "100%") == ours


def test_towers_and_draft_heads_are_skipped_with_one_line(tmp_path: Path, capfd) -> None:
    config, tensors = oracle_model("qwen3_5_moe")
    extras = dict.fromkeys(("visual.pos_embed.weight", "mtp.fc.weight"), np.ones(4, np.float32))
    write_folder(tmp_path / "qwen", config, tensors | extras)
    scores(tmp_path / "qwen")
    [line] = [line for line in capfd.readouterr().err.splitlines() if "skipping" in line]
    assert "vision tower" in line and "draft head" in line

    config = read_config("glm_moe_dsa")
    drafting = config | {"num_nextn_predict_layers": 1}
    [plain] = write_gguf(tmp_path / "plain.gguf", config, draw_tensors(config, 0))
    [longer] = write_gguf(tmp_path / "longer.gguf", drafting, draw_tensors(drafting, 0))
    assert scores(longer) == scores(plain)
    assert capfd.readouterr().err.count("skipping a draft head") == 1


def assert_refused(model: Path, *words: str) -> None:
    result = larder("serve", model, "--port", "0", "--instance", private_instance())
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    for word in words:
        assert word in result.stderr


def with_settings(**changes: object) -> Change:
    return lambda text: json.dumps(json.loads(text) | changes).encode()


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("model.safetensors", lambda b: b[: len(b) // 2], "cut off"),
        ("model.safetensors", lambda b: b"", "empty"),
        ("model.safetensors", lambda b: LFS_POINTER, "Git LFS"),
        ("model.safetensors", lambda b: (1 << 63).to_bytes(8, "little") + b[8:], "header length"),
        ("config.json", lambda b: b[:-9], "not valid JSON"),
        ("config.json", with_settings(hidden_size=256), "shape"),
        ("config.json", with_settings(model_type="no_such_family"), "no_such_family"),
        ("config.json", with_settings(quantization_config={"quant_method": "awq"}), "awq"),
    ],
)
def test_a_damaged_folder(
    file: str, change: Change, cause: str, tiny_model: Path, tmp_path: Path
) -> None:
    folder = shutil.copytree(tiny_model, tmp_path / "m")
    (folder / file).write_bytes(change((folder / file).read_bytes()))
    assert_refused(folder, file, cause)


def retyped(kind: Type) -> Change:
    """Changes the embedding's type, which follows its name, its rank and its two extents."""

    def change(data: bytes) -> bytes:
        at = data.index(b"token_embd.weight") + len(b"token_embd.weight") + 4 + 16
        return data[:at] + kind.to_bytes(4, "little") + data[at + 4 :]

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda b: b[:-100], "past the end"),
        (lambda b: b[:2000], "cut off"),
        (lambda b: LFS_POINTER, "Git LFS"),
        (retyped(Type.I32), '"token_embd.weight" has type I32'),
        (retyped(Type.Q4_K), "groups of 256"),
    ],
)
def test_a_damaged_gguf(change: Change, cause: str, tmp_path: Path) -> None:
    [model] = write_gguf(tmp_path / "model.gguf", *oracle_model("llama"))
    model.write_bytes(change(model.read_bytes()))
    assert_refused(model, "model.gguf", cause)


def test_a_missing_gguf_shard(tmp_path: Path) -> None:
    shards = write_gguf(tmp_path / "model.gguf", *oracle_model("llama"), tensors_a_shard=20)
    shards[-1].unlink()
    assert_refused(shards[0], shards[-1].name, "missing")


def test_one_tensor_in_two_shards(tmp_path: Path) -> None:
    write_folder(tmp_path, *oracle_model("llama"), shards=2)
    first, second = sorted(tmp_path.glob("*.safetensors"))
    shutil.copyfile(first, second)
    assert_refused(tmp_path, first.name, second.name, "twice")


def test_a_rope_divisor_of_zero(tmp_path: Path) -> None:
    [model] = write_gguf(tmp_path / "model.gguf", *oracle_model("llama"))
    model.write_bytes(model.read_bytes()[:-4] + bytes(4))  # the divisors are the last tensor
    assert_refused(model, "model.gguf", "rope_freqs.weight")


def test_an_index_that_is_left_beside_a_gguf_does_not_hide_it(tmp_path):
    write_gguf(tmp_path / "m.gguf", *oracle_model("qwen3_moe"))
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"a": "gone"}}')
    with serve(tmp_path) as server:
        assert server.call("/status")["model"] == "m"
