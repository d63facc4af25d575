"""`larder convert` and `larder perplexity`."""

import json
import math
import resource
import subprocess

import gguf
import numpy as np
import pytest

from tests.e2e.in_process import load
from tests.e2e.support import LARDER, larder, serve
from tests.e2e.test_draft_heads import drafts_for
from tests.e2e.test_formats import AT_HOME
from tests.fixtures import FAMILIES, GGUF_FAMILIES, oracle_model, read_config, read_expected
from tests.fixtures.draft_heads import (
    BLOCK_HEADED,
    CONVERTED_HEADS,
    headed_model,
    read_drafts,
    write_headed_folder,
)
from tests.fixtures.folder import write_folder
from tests.fixtures.gguf_file import widened
from tests.fixtures.gguf_settings import open_writer
from tests.fixtures.gguf_tensors import gguf_tensors
from tests.fixtures.random_blocks import Type
from tests.fixtures.released_types import as_fp8, as_mxfp4
from tests.fixtures.sparse import write_sparse_folder
from tests.fixtures.tokenizer import CHATML, CORPUS
from tests.fixtures.weights import draw_tensors

TEXT = CORPUS.replace("<|eos|>", " ")
# llama.cpp's converter writes these, and its loader does not heed them.
UNUSED_KEYS = {("kimi_linear", "attention.value_length"), ("deepseek_v4", "embedding_length_out")}
EXACT = ("--expert-type", "f32", "--dense-type", "F32")


def convert(model, output, *flags):
    result = larder("convert", model, output, *flags)
    assert (result.returncode, result.stdout) == (0, f"{output}\n"), result.stderr
    return {tensor.name: tensor for tensor in gguf.GGUFReader(output).tensors}


def scores(model):
    with load(model) as engine:
        return engine.score(read_expected("llama")["prompt_ids"], 4)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    config = widened(read_config("qwen3_moe"))
    write_folder(folder, config, draw_tensors(config, 0))
    return folder


def assert_has_settings(fields, config):
    """Those of llama.cpp's converter, with the same types. A list may be one number for all."""
    writer = open_writer(None, config)
    for key, wanted in writer.kv_data[0].items():
        name = key.removeprefix(f"{writer.arch}.")
        if name == key or (config["model_type"], name) in UNUSED_KEYS:
            continue
        if name == "attention.compress_ratios":  # the draft layers' may follow
            assert fields[key].contents() == wanted.value[: config["num_hidden_layers"]]
        elif wanted.type == gguf.GGUFValueType.STRING:
            assert fields[key].contents() == wanted.value, key
        else:
            rtol = 1e-6 if np.asarray(wanted.value).dtype.kind == "f" else 0
            assert np.allclose(fields[key].contents(), wanted.value, rtol=rtol, atol=0), key
        if wanted.type != gguf.GGUFValueType.ARRAY:
            assert fields[key].types == [wanted.type], key


@pytest.mark.parametrize("family", GGUF_FAMILIES)
def test_a_converted_family_still_follows_transformers(family, oracle, tmp_path):
    written = convert(oracle(family), tmp_path / "m.gguf", *EXACT)
    config, tensors = oracle_model(family)
    wanted = gguf_tensors(config, tensors)
    if unpadded := config.get("unpadded_vocab_size"):
        config["vocab_size"] = unpadded
        wanted |= {name: wanted[name][:unpadded] for name in ("token_embd.weight", "output.weight")}
    assert written.keys() == wanted.keys()
    for name, values in wanted.items():
        np.testing.assert_allclose(written[name].data, values, rtol=1e-5, err_msg=name, strict=True)
    expected = read_expected(family)
    with load(tmp_path / "m.gguf", "--kv-type", "f32") as engine:
        tokens = engine.call("tokenize", expected["prompt"])
        assert tokens == expected["prompt_ids"]
        assert engine.score(tokens, 0)[1] == pytest.approx(expected["prompt_logprobs"], abs=1e-3)
    fields = gguf.GGUFReader(tmp_path / "m.gguf").fields
    assert fields["tokenizer.chat_template"].contents() == CHATML
    assert_has_settings(fields, config)


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - set(GGUF_FAMILIES)))
def test_a_family_without_an_architecture_is_refused(family, oracle, tmp_path):
    result = larder("convert", oracle(family), tmp_path / "m.gguf")
    assert result.returncode == 1
    assert f"GGUF has no architecture for the family {family}" in result.stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("family", CONVERTED_HEADS)
def test_a_draft_head_is_kept(family, tmp_path):
    config, tensors = headed_model(family)
    folder = write_headed_folder(tmp_path / "m", config, tensors)
    written = convert(folder, tmp_path / "m.gguf", *EXACT, "--draft-head")
    assert written.keys() == gguf_tensors(config, tensors).keys()
    assert_has_settings(gguf.GGUFReader(tmp_path / "m.gguf").fields, config)
    with load(tmp_path / "m.gguf", "--speculation", "on", "--kv-type", "f32") as engine:
        assert drafts_for(engine, read_drafts(family)[0]) == (4, 4)


@pytest.mark.parametrize(
    "family", ["glm4_moe", BLOCK_HEADED, "hy_v4", "qwen4_moe", "inkling2_loop"]
)
def test_a_head_is_skipped_unless_it_is_wanted_and_can_be_written(family, tmp_path):
    folder = write_headed_folder(tmp_path / "m", *headed_model(family))
    flags = [] if family in CONVERTED_HEADS else ["--draft-head"]
    result = larder("convert", folder, tmp_path / "m.gguf", *flags)
    assert result.returncode == 0 and "skipping a draft head" in result.stderr


def test_a_model_without_experts_has_its_own_architecture(tmp_path):
    config = read_config("nemotron_h") | {"hybrid_override_pattern": "M-M*-M"}
    write_folder(tmp_path / "m", config, draw_tensors(config, 0))
    convert(tmp_path / "m", tmp_path / "m.gguf")
    fields = gguf.GGUFReader(tmp_path / "m.gguf").fields
    assert fields["nemotron_h.feed_forward_length"].contents() == [0, 192, 0, 0, 192, 0]


def test_a_model_that_gguf_cannot_describe_is_refused_at_once(tmp_path):
    config = read_config("kimi_linear")
    config["linear_attn_config"]["num_heads"] *= 2  # GGUF has one count for both kinds of layer
    write_folder(tmp_path / "m", config, draw_tensors(config, 0))
    result = larder("convert", tmp_path / "m", tmp_path / "m.gguf")
    assert "could not be read back: kimi-linear.attention.head_count is [" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_a_gate_that_llama_cpp_lacks_is_kept(tmp_path):
    config, tensors = oracle_model("qwen4_exp")
    write_folder(tmp_path / "m", config | {"output_gate_type": "silu"}, tensors)
    convert(tmp_path / "m", tmp_path / "m.gguf", *EXACT)
    assert scores(tmp_path / "m.gguf")[1] == pytest.approx(scores(tmp_path / "m")[1], abs=1e-2)


@pytest.mark.parametrize(
    ("kind", "most_error"),
    [("Q8_0", 0.006), ("Q6_K", 0.02), ("Q5_K", 0.04), ("Q4_K", 0.075), ("Q4_0", 0.09)],
)
def test_experts_and_the_rest_get_their_own_types(kind, most_error, wide, tmp_path):
    exact = convert(wide, tmp_path / "exact.gguf", *EXACT)
    written = convert(wide, tmp_path / "m.gguf", "--expert-type", kind, "--dense-type", "bf16")
    assert written["blk.0.attn_q.weight"].tensor_type == Type.BF16
    assert written["blk.0.ffn_gate_inp.weight"].tensor_type == Type.F32
    experts, values = written["blk.0.ffn_up_exps.weight"], exact["blk.0.ffn_up_exps.weight"].data
    assert experts.tensor_type == Type[kind]
    assert (gguf.dequantize(experts.data, Type[kind]) - values).std() < most_error * values.std()


def test_short_rows_get_a_narrow_type(tiny_model, tmp_path):
    written = convert(tiny_model, tmp_path / "m.gguf", "--dense-type", "q6_k")
    types = {name: tensor.tensor_type for name, tensor in written.items()}
    assert types["blk.0.ffn_up_exps.weight"] == Type.Q4_0
    assert types["blk.0.attn_q.weight"] == Type.Q8_0
    assert types["blk.0.attn_output.weight"] == Type.Q6_K


def test_mxfp4_stays_as_it_is(tmp_path):
    config, tensors = oracle_model("gpt_oss")
    write_folder(tmp_path / "m", config, as_mxfp4(tensors)[0])
    written = convert(tmp_path / "m", tmp_path / "m.gguf", "--dense-type", "f32")
    assert written["blk.0.ffn_gate_exps.weight"].tensor_type == Type.MXFP4
    assert scores(tmp_path / "m.gguf") == scores(tmp_path / "m")


@pytest.mark.parametrize("family", ["deepseek_v4", "kimi_k3"])
def test_a_release_in_fp4_keeps_its_experts(family, tmp_path):
    config, tensors = oracle_model(family)
    twin = gguf_tensors(config, AT_HOME[family](tmp_path / "m", config, tensors))
    written = convert(tmp_path / "m", tmp_path / "m.gguf", "--dense-type", "f32")
    assert written["blk.1.ffn_gate_exps.weight"].tensor_type == Type.MXFP4
    for name, tensor in written.items():
        values = gguf.dequantize(tensor.data, Type.MXFP4) if "_exps" in name else tensor.data
        np.testing.assert_allclose(values, twin[name], rtol=1e-5, err_msg=name)


def test_fp8_converts_as_its_twin_does(tmp_path):
    config, tensors = oracle_model("deepseek_v3")
    stored, twin = as_fp8(tensors, (48, 32))
    fp8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [48, 32]}}
    write_folder(tmp_path / "fp8", config | fp8, stored)
    write_folder(tmp_path / "twin", config, twin)
    ours, theirs = (convert(tmp_path / name, tmp_path / f"{name}.gguf") for name in ("fp8", "twin"))
    assert all(np.array_equal(ours[name].data, theirs[name].data) for name in theirs)


def test_a_killed_run_goes_on_to_the_same_bytes(tmp_path):
    write_sparse_folder(tmp_path / "m", read_config("olmoe") | {"intermediate_size": 3072}, 1)
    output, partial = tmp_path / "m.gguf", tmp_path / "m.gguf.partial"
    convert(tmp_path / "m", tmp_path / "whole.gguf", *EXACT)
    whole = (tmp_path / "whole.gguf").read_bytes()

    def limit():  # SIGXFSZ kills it, some way past its last note
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) * 3 // 4,) * 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    command = [LARDER, "convert", tmp_path / "m", output, *EXACT]
    assert subprocess.run(command, preexec_fn=limit, check=False).returncode < 0
    assert partial.exists() and not output.exists()
    assert "going on from" in larder(*command[1:], "--threads", "3").stderr
    assert output.read_bytes() == whole
    assert sorted(path.name for path in tmp_path.glob("m.*")) == ["m.gguf"]


def test_what_cannot_be_converted_leaves_nothing(tiny_model, tmp_path):
    def refusal(model, name, *flags):
        result = larder("convert", model, tmp_path / name, *flags)
        assert result.returncode != 0
        return result.stderr

    convert(tiny_model, tmp_path / "m.gguf")
    assert "exists" in refusal(tiny_model, "m.gguf")
    assert "GGUF already" in refusal(tmp_path / "m.gguf", "other.gguf")
    assert "q4_k" in refusal(tiny_model, "other.gguf", "--expert-type", "q4k")
    assert "cannot write" in refusal(tiny_model, "no/such.gguf")
    assert larder("convert", tiny_model, "").returncode == 2
    sizes = {"hidden_size": 4096, "intermediate_size": 1 << 20, "num_local_experts": 16}
    write_sparse_folder(
        tmp_path / "huge",
        read_config("granitemoe") | sizes | {"num_hidden_layers": 30},
        30,
        all_holes=True,
    )
    assert "there is room for" in refusal(tmp_path / "huge", "other.gguf", *EXACT)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["huge", "m.gguf"]


def perplexity(model, text, *flags, context=64):
    result = larder("perplexity", model, "-f", text, "--context", str(context), "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("family", ["qwen3_moe", "qwen3_5_moe"])
def test_perplexity_is_that_of_each_chunks_second_half(family, oracle, tmp_path):
    (tmp_path / "text").write_text(TEXT)
    (tmp_path / "windows").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    with serve(oracle(family)) as server:
        ids = server.call("/tokenize", {"content": TEXT})["tokens"]
        chunks = [ids[at : at + 64] for at in range(0, len(ids) - 63, 64)]
        logprobs = [score for chunk in chunks for score in server.score(chunk, 0)[1][32:]]
    result = perplexity(oracle(family), tmp_path / "text")
    assert result["tokens"] == len(logprobs) > 31
    assert result["perplexity"] == pytest.approx(math.exp(-np.mean(logprobs)), rel=1e-6)
    assert perplexity(oracle(family), tmp_path / "windows") == result


def test_a_smaller_type_diverges_further_from_its_base(wide, tmp_path):
    text = tmp_path / "text"
    text.write_text(TEXT)
    same, near, far = (
        perplexity(wide, text, "--base", wide, "--folder", tmp_path, *flags.split())
        for flags in ("--kv-type f32", "--dense-type q8_0", "--dense-type q4_0")
    )
    assert (same["kl_divergence"], same["top1_agreement"]) == (0, 1)
    assert 0 < 5 * near["kl_divergence"] < far["kl_divergence"]
    assert far["top1_agreement"] < near["top1_agreement"]
    assert far["base_perplexity"] == same["perplexity"]

    text.write_text("Too short.")
    assert "fewer than one chunk" in larder("perplexity", wide, "-f", text).stderr


def test_a_long_chunk_is_compared_in_pieces(tmp_path):
    config, tensors = oracle_model("qwen3_5_moe")
    write_folder(tmp_path, config | {"max_position_embeddings": 1024}, tensors)
    (tmp_path / "text").write_text(4 * TEXT)
    whole = perplexity(tmp_path, tmp_path / "text", context=600)
    pieces = perplexity(tmp_path, tmp_path / "text", "--base", tmp_path, context=600)
    assert (pieces["tokens"], pieces["perplexity"]) == (299, whole["perplexity"])
