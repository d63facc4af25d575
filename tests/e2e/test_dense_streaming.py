"""Dense weights that do not fit in memory stream from disk, and change no bit."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.continuity import ask, prompt, swap
from tests.e2e.gpus import serve_when_open, shim, total
from tests.e2e.in_process import load, scoring
from tests.e2e.support import larder, serve, wait_until
from tests.e2e.test_formats import write
from tests.e2e.test_plan import SPEEDS, plan, segment_bytes
from tests.fixtures import FAMILIES, read_config
from tests.fixtures.draft_heads import BLOCK_HEADED, headed_model, write_headed_folder
from tests.fixtures.folder import write_folder
from tests.fixtures.gguf_file import MIXTURE, widened, write_gguf
from tests.fixtures.sparse import write_sparse_folder
from tests.fixtures.weights import draw_tensors

# The first decodes between the branches of the second's chunks.
REQUESTS = [scoring(prompt(0, 3), 6), scoring(prompt(1, 24), 2)]
FLAGS = ("--context", "64", "--threads", "2", "--speculation", "off", "--gpu", "off")


def assert_streams_alike(model, monkeypatch, *flags):
    def run():
        with load(model, "--prefill-chunk", "16", "--expert-cache", "min", *flags) as engine:
            result = engine.call("generate", REQUESTS)
        bits = [(answer["token_ids"], answer["logprobs"]) for answer in result["answers"]]
        return result["streamed_groups"], bits

    groups, resident = run()
    assert groups == 0
    monkeypatch.setenv("LARDER_STREAM_DENSE", "1")
    groups, streamed = run()
    assert groups > 0
    assert streamed == resident


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_the_resident_bits(family, oracle, monkeypatch):
    assert_streams_alike(oracle(family), monkeypatch)


@pytest.mark.parametrize("kind", ["deepseek_v4", "glm_grouped"])
def test_scales_that_lie_apart_stream_with_their_matrix(kind, tmp_path, monkeypatch):
    assert_streams_alike(write(kind, tmp_path)[0], monkeypatch)


def test_stored_blocks_give_the_bits_of_repacked_and_converted_ones(tmp_path, monkeypatch):
    config = widened(read_config("qwen3_moe"))
    [model] = write_gguf(tmp_path / "model.gguf", config, draw_tensors(config, 0), MIXTURE)
    assert_streams_alike(model, monkeypatch, "--dense-type", "q8_0")


@pytest.mark.parametrize("family", ["deepseek_v3", BLOCK_HEADED])
def test_a_draft_head_runs_beside_them(family, tmp_path, monkeypatch):
    model = write_headed_folder(tmp_path, *headed_model(family))
    assert_streams_alike(model, monkeypatch, "--speculation", "on")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stretch_reads_them_once_however_many_chunks_it_has(family, oracle, monkeypatch):
    def bytes_read(chunk):
        with load(oracle(family), "--prefill-chunk", chunk, "--expert-cache", "min") as engine:
            requests = [{"prompt": prompt(1, 256), "max_tokens": 1}]
            return engine.call("generate", requests)["bytes_read"]

    monkeypatch.setenv("LARDER_STREAM_DENSE", "1")
    assert bytes_read("8") < 1.15 * bytes_read("128")


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    """Eight layers, each with 3 MiB of attention weights."""
    config = read_config("qwen3_moe") | {
        "num_hidden_layers": 8,
        "num_attention_heads": 24,
        "hidden_size": 256,
    }
    folder = tmp_path_factory.mktemp("wide")
    write_folder(folder, config, draw_tensors(config, 0))
    return folder


def tight(model, *flags):
    """Flags under which its dense weights stream."""
    resident = plan(model, *FLAGS, *flags, *SPEEDS)["memory_bytes_for_dense_weights"]
    return (*FLAGS, *flags, "--memory", str(resident - (6 << 20)))


def test_more_of_them_stream_to_make_room_for_a_stretch(tmp_path):
    config = read_config("qwen3_moe") | {"hidden_size": 2048, "max_position_embeddings": 8192}
    config |= {"num_hidden_layers": 24, "num_attention_heads": 128, "num_experts": 64}
    model = write_sparse_folder(tmp_path / "m", config, 1, all_holes=True)
    foretold = plan(model, *SPEEDS, "--ram", "8G", "--memory", "1500M", "--context", "8192")
    assert 0 < foretold["disk"]["dense_bytes"] < foretold["memory_bytes_for_dense_weights"] / 2
    assert foretold["disk"]["prompt_tokens_per_read"] == 8192


def test_plan_foretells_what_serve_takes_and_reads(wide_model):
    flags = tight(wide_model, "--expert-cache", "100%")
    foretold = plan(wide_model, *flags, *SPEEDS)
    streamed, ram = foretold["disk"]["dense_bytes"], foretold["ram"]
    assert foretold["disk"]["bytes_per_token"] == streamed > 0
    assert foretold["decode"]["limited_by"] == "disk"
    assert "read for each token" in larder("plan", wide_model, *flags, *SPEEDS).stdout
    with serve(wide_model, *flags) as server:
        segments = ram["dense_bytes"] + ram["expert_cache_bytes"] + ram["conversation_bytes"]
        assert segments + ram["stretch_bytes"] == segment_bytes(server)
        ask(server, [5], 20)
        before = server.store()["bytes_read"]
        ask(server, [5], 20)
        assert server.store()["bytes_read"] - before == pytest.approx(20 * streamed, abs=streamed)


def test_a_saved_conversation_goes_on_through_kills_and_a_swap(wide_model, tmp_path):
    state = ("--state-dir", tmp_path)
    with serve(wide_model, *FLAGS, *state) as server:
        _, expected = ask(server, prompt(1, 40), 20)
    with serve(wide_model, *tight(wide_model, *state)) as server, ThreadPoolExecutor(1) as pool:
        assert ask(server, prompt(1, 40), 20) == (32, expected)
        for service in ("loader", "compute"):
            loader, victim = server.pid("loader"), server.pid(service)
            os.kill(loader, signal.SIGSTOP)
            answer = pool.submit(ask, server, prompt(1, 40), 20)
            with pytest.raises(TimeoutError):
                answer.result(timeout=0.1)
            os.kill(victim, signal.SIGKILL)
            if victim != loader:
                os.kill(loader, signal.SIGCONT)
            assert answer.result()[1] == expected
            wait_until(lambda: server.call("/status")["ready"], "the services")
        assert swap(server).returncode == 0
        assert ask(server, prompt(1, 40), 20)[1] == expected


def test_a_failed_read_fails_its_request_and_no_later_one(wide_model, tmp_path):
    folder = shutil.copytree(wide_model, tmp_path / "model")
    file = folder / "model.safetensors"
    right = file.read_bytes()
    with serve(folder, *tight(folder, "--expert-cache", "100%")) as server:
        _, expected = ask(server, [5, 6])
        file.write_bytes(right[::-1])
        with server.open("/v1/completions", {"prompt": [5, 6], "max_tokens": 1}) as reply:
            assert reply.status == 500
            assert "model.safetensors: it has changed" in json.load(reply)["error"]["message"]
        file.write_bytes(right)
        assert ask(server, [5, 6])[1] == expected


def test_what_streams_stays_off_a_gpu(wide_model, larder_on_shim):
    with serve(wide_model, *FLAGS) as server:
        _, expected = ask(server, [5, 6], 2)
    flags = tight(wide_model, "--gpu", "0", "--prefill-chunk", "16")
    with serve_when_open(shim(larder_on_shim), wide_model, *flags, "--gpu-offload", "on") as server:
        assert ask(server, [5, 6], 2)[1] == expected
        wait_until(lambda: total(server, "dense_rows"), "the output matrix on the GPU")
