"""Long prompts, which go layer by layer, and the short ones that pass them."""

import os
import signal
from contextlib import ExitStack

import pytest

from tests.e2e.continuity import prompt, replace, swap
from tests.e2e.in_process import load
from tests.e2e.support import GREEDY, serve, wait_until
from tests.fixtures import FAMILIES

LONG = ("--rope-scaling", "linear:1000", "--context", "8192")
FROM_DISK = ("--expert-cache", "min", "--prefill-chunk", "16")


def request(tokens, **more):
    return GREEDY | {"prompt": tokens, "max_tokens": 4, "logprobs": 1} | more


def logprobs(server, tokens):
    reply = server.call("/v1/completions", request(tokens))
    return reply["choices"][0]["logprobs"]["token_logprobs"]


def processed(chunk):
    return chunk.get("prompt_progress", {}).get("processed")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stretch_has_the_bits_of_one_chunk(family, oracle):
    first = {"prompt": prompt(1, 70), "max_tokens": 3}
    turn = {"prompt": first["prompt"] + prompt(2, 61), "max_tokens": 3}
    scored = {"prompt": prompt(3, 50), "max_tokens": 3, "echo": True}
    answers = []
    for flags in ((), ("--expert-cache", "25%", "--prefill-chunk", "11")):
        with load(oracle(family), *flags) as engine:
            answers.append([engine.generate(each)[0] for each in (first, turn, scored)])
    for key in ("token_ids", "logprobs", "cached"):
        assert [each[key] for each in answers[1]] == [each[key] for each in answers[0]]


@pytest.mark.parametrize("family", FAMILIES)
def test_prompts_that_share_a_slow_chunk_outlive_compute(family, oracle, monkeypatch):
    monkeypatch.setenv("LARDER_KEEP_SEGMENTS", "1")
    requests = [{"prompt": prompt(seed, 9 + seed), "max_tokens": 1} for seed in range(3)]

    def run(**how):
        with load(oracle(family), "--expert-cache", "min") as engine:
            result = engine.call("generate", requests, **how)
        return result["turns"], [each["logprobs"] for each in result["answers"]]

    _, expected = run()
    turns, logged = run(disk_bytes_per_second=1)
    all_turns, resumed = run(disk_bytes_per_second=1, replace_after=turns - 4)
    assert logged == resumed == expected
    assert all_turns < 1.5 * turns


def test_a_prompt_that_ends_at_its_first_token_costs_the_others_in_its_chunk_nothing(tiny_model):
    def turns(max_tokens):
        with load(tiny_model, "--expert-cache", "min", "--parallel", "2") as engine:
            first = {"prompt": prompt(1, 8), "max_tokens": max_tokens}
            scored = {"prompt": prompt(2, 60), "max_tokens": 0, "echo": True}
            return engine.call("generate", [first, scored])["turns"]

    assert turns(1) <= turns(2)


def test_a_long_prompt_reads_each_expert_once(tiny_model):
    with serve(tiny_model, *LONG, "--expert-cache", "100%") as server:
        server.score(prompt(1, 2000), 1)
        all_bytes = server.store()["bytes_read"]
    for size in ("min", "25%"):
        with serve(tiny_model, *LONG, "--expert-cache", size, "--prefill-chunk", "32") as server:
            server.score(prompt(1, 2000), 1)
            assert server.store()["bytes_read"] <= 1.15 * all_bytes, size


def test_an_interrupted_stretch_goes_on_where_it_was(tiny_model):
    tokens = prompt(1, 8000)
    body = request(tokens, return_progress=True)
    with serve(tiny_model, *LONG) as server:
        expected = logprobs(server, tokens)
    with serve(tiny_model, *LONG, *FROM_DISK, "--threads", "1") as server:
        chunks = server.stream("/v1/completions", body)
        seen = [next(done for chunk in chunks if (done := processed(chunk) or 0) > 1000)]
        chunks.close()
        chunks = server.stream("/v1/completions", body)
        seen.append(next(filter(None, map(processed, chunks))))
        replace(server, "compute")
        assert swap(server).returncode == 0
        replace(server, "loader")
        rest = list(chunks)
    seen += filter(None, map(processed, rest))
    assert seen == sorted(seen)
    scores = [chunk["choices"][0].get("logprobs") for chunk in rest if chunk["choices"]]
    assert [value for each in scores if each for value in each["token_logprobs"]] == expected


@pytest.mark.parametrize("flags", [("--prefill-chunk", "16"), FROM_DISK])
def test_scoring_goes_on_after_its_last_score(tiny_model, flags):
    body = request(prompt(1, 3000), echo=True)
    with serve(tiny_model, *LONG, *flags) as server:
        expected = server.call("/v1/completions", body)["choices"][0]["logprobs"]["token_logprobs"]
        compute, got = server.pid("compute"), []
        for chunk in server.stream("/v1/completions", body | {"cache_salt": "anew"}):
            scores = (chunk["choices"][0].get("logprobs") or {}).get("token_logprobs", [])
            if len(got) < 100 <= len(got) + len(scores):
                os.kill(compute, signal.SIGKILL)
            got += scores
    assert got == expected


@pytest.mark.parametrize("flags", [(), FROM_DISK])
def test_a_short_prompt_passes_long_ones(tiny_model, flags):
    with serve(tiny_model, *LONG, *flags, "--parallel", "2") as server, ExitStack() as replies:
        expected = logprobs(server, prompt(9, 8))
        for seed in range(3):
            body = request(prompt(seed, 8000), stream=True)
            replies.enter_context(server.open("/v1/completions", body))

        def stages():
            return [each["state"] for each in server.call("/status")["requests"]]

        wait_until(lambda: sorted(stages()) == ["prefill", "waiting", "waiting"], "the long ones")
        assert logprobs(server, prompt(9, 8)) == expected
        assert sorted(stages()) == ["prefill", "waiting", "waiting"]
