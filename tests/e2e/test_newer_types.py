"""GGUF's types that the gguf package lacks, against their layouts written out in numpy."""

import subprocess

import gguf
import numpy as np
import pytest

from tests.e2e.support import BIN
from tests.e2e.test_checkpoints import assert_refused, scores
from tests.fixtures import oracle_model
from tests.fixtures.gguf_file import stored_type
from tests.fixtures.gguf_settings import open_writer
from tests.fixtures.gguf_tensors import gguf_tensors
from tests.fixtures.released_types import FP8

Q2_0, MXFP8, IQ1_XXXS, IQ4_K = 42, 43, 66, 139
BLOCKS = {Q2_0: (64, 18), MXFP8: (32, 33), IQ1_XXXS: (32, 18), IQ4_K: (32, 18)}


@pytest.fixture(autouse=True)
def known_sizes(monkeypatch):
    for kind, sizes in BLOCKS.items():
        monkeypatch.setitem(gguf.GGML_QUANT_SIZES, kind, sizes)


def draw(rng, kind, shape, std):
    """Random blocks, and the values that they hold."""
    columns, size = BLOCKS[kind]
    blocks = rng.integers(0, 256, (np.prod(shape) // columns, size), np.uint8)
    if kind == MXFP8:
        blocks[:, 1:][blocks[:, 1:] % 128 == 127] = 0  # in place of NaN
        powers = np.round(np.log2(std / 100)) + rng.integers(-1, 2, (len(blocks), 1))
        blocks[:, :1] = powers + 127
        values = np.where(blocks[:, 1:] < 128, 1, -1) * FP8[blocks[:, 1:] % 128] * 2.0**powers
    else:
        scales = rng.normal(0, std, (len(blocks), 1)).astype(np.float16)
        blocks[:, :2] = scales.view(np.uint8)
        bits = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little").astype(np.float32)
        values = (bits[:, 0::2] + 2 * bits[:, 1::2] - 1) * scales
    return blocks.reshape(*shape[:-1], -1), values.astype(np.float32)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write(path, family, kind, *, twin=False, only=""):
    """Matrices whose rows divide into blocks get random ones, or in the twin their values."""
    config, tensors = oracle_model(family)
    writer, rng, count = open_writer(path, config), np.random.default_rng(0), 0
    for name, values in gguf_tensors(config, tensors).items():
        is_matrix = stored_type(name, values.shape, iter([kind])) == kind
        if values.dtype.kind == "f" and is_matrix and only in name:
            blocks, held = draw(rng, kind, values.shape, values.std())
            count += 1
            if not twin:
                writer.add_tensor(name, blocks, raw_dtype=kind)
                continue
            values = held.reshape(values.shape)
        writer.add_tensor(name, values)
    finish(writer)
    assert count > 0
    return path


@pytest.mark.parametrize("kind", [Q2_0, MXFP8])
def test_random_blocks_decode_exactly(kind, tmp_path):
    blocks, values = draw(np.random.default_rng(1), kind, (64, 320), 0.02)
    writer = gguf.GGUFWriter(tmp_path / "t.gguf", "none")
    writer.add_tensor("t", blocks, raw_dtype=kind)
    finish(writer)
    output = subprocess.check_output([BIN.parent / "tests/decode_driver", tmp_path / "t.gguf", "t"])
    np.testing.assert_array_equal(np.frombuffer(output, np.float32), values.ravel())


@pytest.mark.parametrize(("family", "only"), [("deepseek_v41", "per_layer"), ("qwen3_moe", "")])
def test_mxfp8_gives_the_bits_of_its_twin(family, only, tmp_path):
    model = write(tmp_path / "m.gguf", family, MXFP8, only=only)
    twin = write(tmp_path / "twin.gguf", family, MXFP8, only=only, twin=True)
    assert scores(model) == scores(twin)


def test_q2_0_answers_as_its_twin_whether_repacked_or_not(tmp_path):
    model = write(tmp_path / "m.gguf", "qwen3_moe", Q2_0)
    twin = write(tmp_path / "twin.gguf", "qwen3_moe", Q2_0, twin=True)
    own = scores(model)
    assert own == scores(model, "--expert-cache", "100%")
    # Only the activations' rounding differs. The median ignores a rare change of expert.
    assert 0 < np.median(np.abs(np.subtract(own, scores(twin)))) < 0.06


@pytest.mark.parametrize(
    ("kind", "words"),
    [(IQ1_XXXS, "IQ1_XXXS (from unsloth's fork"), (IQ4_K, "IQ4_K (ik_llama.cpp's own)")],
)
def test_a_forks_type_is_refused_by_name(kind, words, tmp_path):
    model = write(tmp_path / "m.gguf", "qwen3_moe", kind, only="down_exps")
    assert_refused(model, "ffn_down_exps", words, "Q2_0, MXFP8")
