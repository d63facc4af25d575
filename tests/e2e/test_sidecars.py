"""A file that is published beside a model, and named in its place, is told for what it is."""

import gguf
import numpy as np
import pytest

from tests.e2e.test_checkpoints import assert_refused, scores
from tests.fixtures import oracle_model
from tests.fixtures.folder import write_folder


@pytest.mark.parametrize(
    ("architecture", "kind", "tensor", "words"),
    [
        ("llama", "adapter", "blk.0.attn_q.weight.lora_a", ("LoRA adapter", "merge")),
        ("clip", None, "v.blk.0.attn_q.weight", ("projector", "model's own file")),
        (None, "imatrix", "blk.0.attn_q.weight.in_sum2", ("importance matrix",)),
        ("controlvector", None, "direction.1", ("control vector",)),
        ("eagle3", "model", "blk.0.attn_q.weight", ("draft head",)),
        ("qwen35moe", "model", "blk.40.nextn.eh_proj.weight", ("draft head",)),
        ("deepseek4_mtp_support", None, "mtp.0.e_proj.weight", ("draft head",)),
        ("qwen4exp", "model", "per_layer_token_embd.weight", ("n-gram table",)),
    ],
)
def test_a_gguf(architecture, kind, tensor, words, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", architecture or "none")
    if not architecture:
        del writer.kv_data[0]["general.architecture"]
    if kind:
        writer.add_type(kind)
    writer.add_tensor(tensor, np.ones(8, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert_refused(tmp_path / "m.gguf", "m.gguf", "not a model", *words)


def test_a_draft_heads_folder(tmp_path):
    config, tensors = oracle_model("llama")
    config |= {"draft_vocab_size": 32}
    head = {"midlayer.hidden_norm.weight": tensors["model.norm.weight"]}
    write_folder(tmp_path / "head", config, head)
    assert_refused(tmp_path / "head", "draft head")
    write_folder(tmp_path / "model", config, tensors)
    assert scores(tmp_path / "model")
