"""Other shapes that llama.cpp's converters have given the same models."""

import dataclasses

import numpy as np
import pytest

from tests.e2e.test_checkpoints import assert_refused, scores
from tests.e2e.test_oracle import check
from tests.fixtures import oracle_model
from tests.fixtures.gguf_form import form_of
from tests.fixtures.gguf_settings import open_writer
from tests.fixtures.gguf_tensors import gguf_tensors
from tests.fixtures.released_types import FP8

F8_E4M3 = 43  # the gguf package lacks it
TABLE = "per_layer_token_embd"
JOINED = {
    "hc_attn_down_inject": ("hc_attn_down", "hc_attn_inject"),
    "hc_ffn_down_inject": ("hc_ffn_down", "hc_ffn_inject"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
}


def tensors_of(family):
    return gguf_tensors(*oracle_model(family))


@pytest.fixture
def write(tmp_path, monkeypatch):
    def written(family, tensors, keys, architecture=None):
        config = oracle_model(family)[0]
        form = form_of(config)
        changed = dataclasses.replace(
            form,
            architecture=architecture or form.architecture,
            settings=lambda config: form.settings(config) | keys,
        )
        monkeypatch.setattr("tests.fixtures.gguf_settings.form_of", lambda _: changed)
        writer = open_writer(tmp_path / "m.gguf", config)
        for name, values in tensors.items():
            writer.add_tensor(name, values, raw_dtype=F8_E4M3 if values.dtype == np.int8 else None)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return tmp_path / "m.gguf"

    return written


def test_qwen_with_joined_matrices_and_no_ratios(write):
    tensors = tensors_of("qwen4_exp")
    for layer in range(4):
        for joined, pair in JOINED.items():
            names = [f"blk.{layer}.{name}.weight" for name in pair]
            if names[0] in tensors:
                rows = np.concatenate([tensors.pop(name) for name in names])
                tensors[f"blk.{layer}.{joined}.weight"] = rows
    check("qwen4_exp", write("qwen4_exp", tensors, {"attention.compress_ratios": 4 * [0]}))


def test_a_table_in_fp8_gives_the_bits_of_its_twin(write):
    tensors = tensors_of("qwen4_exp")
    shape, scale = tensors[f"{TABLE}.weight"].shape, np.array([0.003], np.float32)
    codes = np.random.default_rng(0).integers(len(FP8), size=shape, dtype=np.int8)
    stored = tensors | {f"{TABLE}.weight": codes, f"{TABLE}.scale": scale}
    twin = tensors | {f"{TABLE}.weight": FP8[codes] * scale}
    assert scores(write("qwen4_exp", stored, {})) == scores(write("qwen4_exp", twin, {}))


def test_glm_by_its_other_name_and_with_a_draft_layer(write):
    tensors = tensors_of("glm5_next")
    tensors["blk.4.attn_norm.weight"] = tensors["blk.3.attn_norm.weight"]
    tensors["blk.3.indexer_compressor_ape.weight"] = tensors["blk.2.indexer_compressor_ape.weight"]
    keys = {"block_count": 5, "nextn_predict_layers": 1}
    check("glm5_next", write("glm5_next", tensors, keys, "glm5next"))


def test_deepseek_with_a_draft_layer_in_name_only(write):
    tensors = tensors_of("deepseek_v4")
    tensors["blk.0.exp_probs_b_vl.bias"] = tensors["blk.1.exp_probs_b.bias"]
    check("deepseek_v4", write("deepseek_v4", tensors, {"nextn_predict_layers": 1}))


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("qwen4_exp", "ple.head_vocab_sizes", [211, 223, 227, 1000]),
        ("qwen4_exp", "ple.layer_multipliers", [1, 3]),
        ("glm5_next", "attention.head_count_kv", [0, 0, 1]),
        ("glm5_next", "swiglu_clamp_shexp", 2.0),
    ],
)
def test_a_bad_list_is_refused_by_name(family, key, value, write):
    assert_refused(write(family, tensors_of(family), {key: value}), key)
