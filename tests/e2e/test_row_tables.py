"""N-gram tables stay on disk, and the loader reads each token's rows."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.continuity import prompt
from tests.e2e.support import larder, private_instance, serve
from tests.fixtures import oracle_model
from tests.fixtures.folder import write_folder

TABLE = "model.layers.1.ple.ple_embedding"


def warm(server):
    """Afterwards the same prompt reads no expert."""
    return server.score(prompt(0, 30), 3)


def test_only_a_tokens_rows_are_read(oracle):
    with serve(oracle("qwen4_exp")) as server:
        warm(server)
        before = server.store()["bytes_read"]
        warm(server)
        rows = (30 + 2) * 4
        assert 0 < server.store()["bytes_read"] - before <= rows * 2 * 4096


def test_a_new_loader_finds_the_request_that_the_last_one_left(oracle):
    with serve(oracle("qwen4_exp")) as server, ThreadPoolExecutor(1) as pool:
        expected, loader = warm(server), server.pid("loader")
        os.kill(loader, signal.SIGSTOP)
        answer = pool.submit(warm, server)
        with pytest.raises(TimeoutError):
            answer.result(timeout=0.5)
        os.kill(loader, signal.SIGKILL)
        assert answer.result() == expected


def test_a_row_that_cannot_be_read_fails_its_request_and_no_later_one(oracle, tmp_path):
    folder = shutil.copytree(oracle("qwen4_exp"), tmp_path / "model")
    file = folder / "model.safetensors"
    right = file.read_bytes()
    with serve(folder) as server:
        expected = warm(server)
        file.write_bytes(right[::-1])
        with server.open("/v1/completions", {"prompt": prompt(0, 30), "max_tokens": 1}) as reply:
            assert reply.status == 500
            assert "model.safetensors: it has changed" in json.load(reply)["error"]["message"]
        file.write_bytes(right)
        assert warm(server) == expected


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("qwen4_exp", f"{TABLE}.ngram_heads_vocab_sizes", "may hold only numbers from 1"),
        ("deepseek_v4", "model.layers.0.ffn.gate.tid2eid", "sends token 0 to one expert twice"),
        ("deepseek_v41", {"engram_compressed_vocab_size": 7}, "tokens fold into 444"),
        ("deepseek_v41", {"engram_vocab_size": 90}, "a table needs"),
        ("deepseek_v41", {"kv_source_layer_ids": [1]}, "one ratio must start with one"),
    ],
)
def test_a_look_up_that_would_go_wrong_is_refused(family, change, message, tmp_path):
    config, tensors = oracle_model(family)
    if isinstance(change, str):
        tensors[change][:] = 0
    else:
        config |= change
    write_folder(tmp_path, config, tensors)
    result = larder("serve", tmp_path, "--port", "0", "--instance", private_instance())
    assert result.returncode == 1
    assert message in result.stderr


def test_an_empty_shard_of_a_table_is_refused(tmp_path):
    config, tensors = oracle_model("qwen4_exp")
    name = f"{TABLE}.ngram_embedding.shard_0.weight"
    tensors[name] = tensors[name][:0]
    write_folder(tmp_path, config, tensors)
    result = larder("serve", tmp_path, "--port", "0", "--instance", private_instance())
    assert result.returncode == 1
    assert "has no rows" in result.stderr
