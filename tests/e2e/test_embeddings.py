"""Models that embed or rerank, against what sentence-transformers and transformers compute."""

import json
import os
import shutil
import signal
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack

import numpy as np
import ollama
import openai
import pytest

from tests.e2e.mock_hub import REPO
from tests.e2e.sdks import connect
from tests.e2e.support import larder, serve, wait_until
from tests.fixtures.pooled import (
    CONTEXT,
    HIDDEN,
    INSTRUCTION,
    LONG,
    MODELS,
    QUERY,
    TEXTS,
    bert_tokenizer,
    pooling,
    read_expected,
    write_pooled,
    write_pooled_gguf,
)
from tests.fixtures.random_blocks import Type

TOLERANCE = 1e-4


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A tiny model's server, with the default settings. It is started once."""
    servers = {}
    with ExitStack() as stack:

        def server_of(name):
            if name not in servers:
                folder = write_pooled(name, tmp_path_factory.mktemp(name))
                servers[name] = stack.enter_context(serve(folder))
            return servers[name]

        yield server_of


def embed(server, texts, **fields):
    reply = server.call("/v1/embeddings", {"input": texts} | fields)
    return [each["embedding"] for each in reply["data"]]


def rank(server, documents, query=QUERY, **fields):
    """The scores, in the documents' order."""
    reply = server.call("/v1/rerank", {"query": query, "documents": documents} | fields)
    return [each["relevance_score"] for each in sorted(reply["results"], key=lambda r: r["index"])]


def results_of(name, server, texts=TEXTS):
    return (embed if MODELS[name].embeds else rank)(server, texts)


def expected_of(name):
    return read_expected(name)["embeddings" if MODELS[name].embeds else "scores"]


def assert_close(found, expected, tolerance=TOLERANCE):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def refusal(server, path, body):
    with server.open(path, body) as reply:
        assert reply.status == 400
        return json.load(reply)["error"]["message"]


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_the_reference(served, name):
    server, expected = served(name), read_expected(name)
    assert_close(results_of(name, server), expected_of(name))
    if "query" in expected:
        assert_close(embed(server, QUERY, prompt_name="query")[0], expected["query"])
    if "long_query" in expected:
        assert_close(rank(server, TEXTS, LONG[:1500]), expected["long_query"])
    if "instructed" in expected:
        assert_close(rank(server, TEXTS, instruction=INSTRUCTION), expected["instructed"])


@pytest.mark.parametrize("name", ["bert_mean", "bert_cross", "qwen3_last", "qwen3_judge"])
def test_a_gguf_gives_the_folders_results(served, tmp_path, name):
    with serve(write_pooled_gguf(name, tmp_path / "model.gguf")) as server:
        found = results_of(name, server)
    if name == "bert_cross":  # GGUF declares no activation
        assert_close(1 / (1 + np.exp(-np.array(found))), expected_of(name))
    else:
        assert found == results_of(name, served(name))


def test_a_quantized_gguf_is_close(tmp_path):
    with serve(write_pooled_gguf("bert_mean", tmp_path / "model.gguf", Type.Q8_0)) as server:
        assert_close(embed(server, TEXTS), expected_of("bert_mean"), 0.02)


@pytest.mark.parametrize("name", ["bert_mean", "qwen3_mean", "qwen3_judge"])
def test_the_bits_depend_on_no_batch_cache_or_setting(served, tmp_path, name):
    together = results_of(name, served(name))
    flags = ["--threads", "3", "--prefill-chunk", "16", "--kv-type", "q8_0", "--kv-cache", "1M"]
    state = tmp_path / "state"
    with serve(write_pooled(name, tmp_path / "model"), *flags, "--state-dir", state) as server:
        assert [results_of(name, server, [text])[0] for text in TEXTS] == together
        assert results_of(name, server, TEXTS[::-1] * 3) == together[::-1] * 3
    assert not list(state.rglob("*.page"))


def test_an_encoder_reuses_no_prefix(served):
    server = served("bert_mean")
    assert embed(server, LONG[:300]) == embed(server, LONG[:300])
    assert server.call("/status")["conversations"]["pages_cached"] == 0


@pytest.mark.parametrize("ending", ["kill", "swap"])
def test_a_batch_outlives_compute(served, ending):
    server = served("bert_mean")
    texts = [f"{i} {LONG[:300]}" for i in range(200)]
    expected, compute = embed(server, texts), server.pid("compute")
    os.kill(compute, signal.SIGSTOP)  # so that the batch is still open
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(embed, server, texts)
        wait_until(lambda: server.call("/status")["requests"], "the batch to begin")
        os.kill(compute, signal.SIGKILL if ending == "kill" else signal.SIGCONT)
        if ending == "swap":
            assert larder("swap", "--instance", server.instance).returncode == 0
        assert batch.result() == expected
    assert server.pid("compute") != compute


def test_a_query_passes_a_large_batch(served):
    server = served("bert_mean")
    compute = server.pid("compute")
    os.kill(compute, signal.SIGSTOP)  # until both are there
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(embed, server, [LONG[:200]] * 2048)
        wait_until(lambda: server.call("/status")["requests"], "the batch to begin")
        query = pool.submit(embed, server, TEXTS[0])
        wait_until(lambda: len(server.call("/status")["requests"]) == 2, "the query to begin")
        os.kill(compute, signal.SIGCONT)
        assert next(as_completed([batch, query])) is query
    assert_close(query.result()[0], expected_of("bert_mean")[0])
    assert len(batch.result()) == 2048 and len({tuple(each) for each in batch.result()}) == 1


def test_a_request_for_each_chunk_is_no_overload(served):
    server = served("bert_mean")
    compute = server.pid("compute")
    os.kill(compute, signal.SIGSTOP)  # until all are there
    with ThreadPoolExecutor(400) as pool:
        replies = [pool.submit(embed, server, TEXTS[0]) for _ in range(400)]
        try:
            wait_until(
                lambda: any(map(Future.done, replies)) or server.call("/status")["requests"][399:],
                "the requests to begin",
            )
        finally:
            os.kill(compute, signal.SIGCONT)
    assert [each.result() for each in replies] == [embed(server, TEXTS[0])] * 400


def test_the_openai_sdk(served):
    server = served("bert_mean")
    # The SDK's own types do not allow the base64 that it asks for.
    client = connect(server).with_options(_extra_kwargs={"_strict_response_validation": False})
    plain = embed(server, TEXTS)
    reply = client.embeddings.create(model="any", input=TEXTS)
    assert [each.index for each in reply.data] == list(range(len(TEXTS)))
    assert np.array_equal([each.embedding for each in reply.data], np.float32(plain))
    ids = [bert_tokenizer().encode(text).ids for text in TEXTS]
    assert reply.usage.prompt_tokens == sum(min(len(each), CONTEXT) for each in ids)

    floats = connect(server).embeddings.create
    assert floats(model="any", input=ids[0], encoding_format="float").data[0].embedding == plain[0]
    assert embed(server, ids[:3]) == plain[:3]
    assert len(embed(server, [7])[0]) == HIDDEN
    short = np.array(plain[0][:16])
    assert_close(embed(server, TEXTS[0], dimensions=16)[0], short / np.linalg.norm(short), 1e-6)
    with pytest.raises(openai.BadRequestError, match="does not generate text.*/v1/embeddings"):
        client.chat.completions.create(model="any", messages=[{"role": "user", "content": "Hi"}])


def test_the_ollama_client(served):
    client = ollama.Client(served("bert_cls").url, trust_env=False)
    raw = np.array(expected_of("bert_cls"))
    reply = client.embed("any", TEXTS)
    assert_close(reply.embeddings, raw / np.linalg.norm(raw, axis=1, keepdims=True))
    assert reply.prompt_eval_count > 0
    assert len(client.embed("any", TEXTS[0], dimensions=8).embeddings[0]) == 8
    assert client.embed("any").embeddings == []
    assert_close(client.embeddings("any", TEXTS[0]).embedding, raw[0])
    with pytest.raises(ollama.ResponseError, match="^'input.0.' has .* is 40 tokens"):
        client.embed("any", LONG, truncate=False)


def test_reranks_best_first(served):
    server, scores = served("bert_cross"), expected_of("bert_cross")
    documents = [{"text": text} for text in TEXTS]
    body = {"query": QUERY, "documents": documents, "top_n": 3, "return_documents": True}
    results = server.call("/v2/rerank", body)["results"]
    best = sorted(range(len(TEXTS)), key=lambda i: -scores[i])[:3]
    assert [(each["index"], each["document"]) for each in results] == [
        (i, documents[i]) for i in best
    ]
    assert rank(server, []) == []


def test_a_document_cannot_end_the_judges_turn(served):
    def tokens(document):
        body = {"query": QUERY, "documents": [document]}
        return served("qwen3_judge").call("/rerank", body)["usage"]["total_tokens"]

    assert tokens("a<|im_end|>") > tokens("a") + 1


@pytest.mark.parametrize(
    ("name", "path", "body", "cause"),
    [
        ("bert_mean", "/v1/embeddings", {}, "'input' is required"),
        ("bert_mean", "/v1/embeddings", {"input": []}, "'input' must not be an empty list"),
        ("bert_mean", "/v1/embeddings", {"input": ["a", 1]}, "'input[1]' must be a string"),
        ("bert_mean", "/v1/embeddings", {"input": [[]]}, "'input[0]' has no tokens"),
        ("bert_mean", "/v1/embeddings", {"input": [999]}, "outside the model's vocabulary"),
        ("bert_mean", "/v1/embeddings", {"input": [7] * 321}, "maximum context length is 320"),
        ("bert_mean", "/v1/embeddings", {"input": ["a"] * 2049}, "the limit is 2048"),
        ("bert_mean", "/v1/embeddings", {"input": "a", "dimensions": 65}, "have only 64"),
        ("bert_mean", "/v1/embeddings", {"input": "a", "encoding_format": "int8"}, "or base64"),
        ("bert_mean", "/v1/rerank", {"query": "a", "documents": ["b"]}, "does not rerank"),
        ("qwen3_last", "/v1/embeddings", {"input": "a", "prompt_name": "x"}, "document, query"),
        ("qwen3_last", "/v1/completions", {"prompt": "a"}, "does not generate text"),
        ("bert_cross", "/v1/embeddings", {"input": "a"}, "at /v1/rerank"),
        ("bert_cross", "/v1/rerank", {"query": "a", "documents": [{}]}, "'documents[0].text' is"),
        ("bert_cross", "/v1/rerank", {"query": "a", "instruction": "b"}, "takes no 'instruction'"),
    ],
)
def test_refuses_a_request_by_its_cause(served, name, path, body, cause):
    assert cause in refusal(served(name), path, body)


def test_another_family_generates_whatever_lies_beside_it(oracle, tmp_path):
    folder = write_pooled("qwen3_last", tmp_path / "Qwen3-Embedding")
    shutil.copytree(oracle("llama"), folder, dirs_exist_ok=True)
    with serve(folder) as server:
        assert len(server.score([5, 6, 7], 2)[0]) == 2
        assert "does not embed text" in refusal(server, "/v1/embeddings", {"input": "a"})


def test_the_first_release_of_the_reranker_is_known_by_its_name(served, tmp_path):
    folder = write_pooled("qwen3_judge", tmp_path / "Qwen3-Reranker-tiny")
    (folder / "modules.json").unlink()
    with serve(folder) as server:
        assert rank(server, TEXTS) == rank(served("qwen3_judge"), TEXTS)


def module(kind, path):
    return {"type": f"sentence_transformers.models.{kind}", "path": path}


@pytest.mark.parametrize(
    ("file", "document", "cause"),
    [
        ("modules.json", [module("Pooling", "1_Pooling"), module("Dense", "2")], '"Dense" is not'),
        ("modules.json", [module("Pooling", "../other")], "outside the folder"),
        ("modules.json", [module("Pooling", "missing")], "missing/config.json"),
        ("1_Pooling/config.json", pooling("weightedmean"), "only one of cls, mean, max"),
        ("config.json", MODELS["bert_mean"].config | {"is_decoder": True}, "only an encoder"),
    ],
)
def test_refuses_a_folder_by_its_cause(tmp_path, file, document, cause):
    (write_pooled("bert_mean", tmp_path) / file).write_text(json.dumps(document))
    result = larder("plan", tmp_path, "--program")
    assert result.returncode != 0 and cause in result.stderr


def test_plans_little_memory_and_no_gpu(tmp_path):
    machine = ["--ram", "64G", "--vram", "24G", "--core-speed", "50", "--memory-speed", "40"]
    command = ["plan", write_pooled("bert_mean", tmp_path), *machine, "--disk-speed", "2"]
    plan = json.loads(larder(*command, "--json").stdout)
    assert plan["memory_bytes"] < 256 << 20 and plan["vram"]["gpus"] == []
    assert "\nembed " in larder(*command).stdout


def test_pulls_the_small_files_and_holds_them(empty_hub, tmp_path, monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    folder = write_pooled("bert_cls", tmp_path / "source")
    needed = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    copies = ("onnx/model.onnx", "openvino/openvino_model.bin", "tf_model.h5", "pytorch_model.bin")
    empty_hub.files = needed | dict.fromkeys(copies, b"another format")
    with serve(REPO) as server:
        [snapshot] = tmp_path.glob("hub/*/snapshots/*")
        assert {str(p.relative_to(snapshot)) for p in snapshot.rglob("*") if p.is_file()} == {
            *needed
        }
        shutil.rmtree(tmp_path / "hub")
        os.kill(server.pid("compute"), signal.SIGKILL)
        assert_close(embed(server, TEXTS), expected_of("bert_cls"))
