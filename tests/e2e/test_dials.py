"""The dials change which experts run, and for given dials there is still one answer."""

import json
import os
import shutil
import signal

import pytest

from tests.e2e.continuity import prompt, swap
from tests.e2e.in_process import load, scoring
from tests.e2e.support import GREEDY, larder, serve

STICKY = {"expert_stickiness": 2}
ALL = {"expert_top_k": 2, "expert_top_p": 0.6, "expert_stickiness": 3}
DIALS = [{}, {"expert_top_k": 1}, {"expert_top_p": 0.6}, STICKY, ALL]
PROMPT = prompt(1, 70)  # longer than what stickiness looks back over


def ask(server, tokens, dials):
    """The prompt's tokens that were reused, and the answer."""
    body = GREEDY | dials | {"prompt": tokens, "max_tokens": 4, "logprobs": 1}
    reply = server.call("/v1/completions", body)
    return reply["timings"]["cache_n"], reply["choices"][0]


@pytest.fixture(scope="module")
def model(oracle):
    return oracle("olmoe")


@pytest.fixture(scope="module")
def server(model):
    with serve(model, "--expert-cache", "min", "--speculation", "off") as running:
        yield running


# Groups and a selection bias; routing by token; a recurrence; shared scores.
@pytest.mark.parametrize("family", ["deepseek_v3", "deepseek_v4", "kimi_linear", "inkling"])
def test_chunks_batches_threads_and_drafts_change_no_bit(oracle, family):
    narrow = {"logit_bias": [[40, 30], [41, 30]]}  # so that some drafts are right, and some wrong
    requests = [scoring(PROMPT, 24) | narrow | dials for dials in DIALS]
    with load(oracle(family), "--speculation", "off", "--threads", "1") as engine:
        alone = [engine.generate(request)[0] for request in requests]
        unscored = engine.generate(requests[-1] | {"prompt": PROMPT[::-1], "echo": False})[0]
    assert len({tuple(answer["logprobs"]) for answer in alone}) == len(DIALS)
    flags = "--prefill-chunk 11 --threads 3 --expert-cache 30% --prefetch on --speculation on"
    with load(oracle(family), *flags.split(), "--parallel", "5") as engine:
        together = engine.generate(*requests)
        scored = engine.generate(requests[-1] | {"prompt": PROMPT[::-1]})[0]
    assert [each["logprobs"] for each in together] == [each["logprobs"] for each in alone]
    assert scored["logprobs"][-24:] == unscored["logprobs"]
    assert sum(answer["drafts"] for answer in together[-2:]) > 0


def test_top_k_is_a_checkpoint_that_picks_fewer(tiny_model, tmp_path):
    """Its router renormalises, so the two differ only in rounding."""
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_experts_per_tok": 2}))
    with load(folder, "--kv-type", "f32") as engine:
        _, expected = engine.score(PROMPT, 0)
    with load(tiny_model, "--kv-type", "f32") as engine:
        fewer, whole = engine.generate(scoring(PROMPT, 0) | {"expert_top_k": 2}, scoring(PROMPT, 0))
    assert fewer["logprobs"] == pytest.approx(expected, abs=1e-4)
    assert whole["logprobs"] != pytest.approx(expected, abs=1e-2)


def test_a_dropped_expert_is_not_looked_up(server):
    def look_ups(dials):
        body = GREEDY | dials | {"prompt": [5], "max_tokens": 10}
        timings = server.call("/v1/completions", body)["timings"]
        return timings["expert_hits"] + timings["expert_misses"]

    assert (
        look_ups({}) == 3 * look_ups({"expert_top_k": 1}) == 3 * look_ups({"expert_top_p": 0}) > 0
    )


def test_stickiness_saves_misses(model):
    def misses(dials):
        request = {"prompt": [5], "max_tokens": 150, "temperature": 2} | dials
        with load(model, "--expert-cache", "50%", "--prefetch", "off") as engine:
            return engine.call("generate", [request])["misses"]

    assert misses({"expert_stickiness": 10}) < 0.8 * misses({})


def test_only_the_same_dials_share_a_prefix(server):
    tokens = prompt(9, 70)
    assert [ask(server, tokens, dials)[0] for dials in DIALS] == [0] * len(DIALS)
    assert [ask(server, tokens, dials)[0] for dials in DIALS] == [69] * len(DIALS)
    branch = tokens[:37] + prompt(2, 20)  # it leaves in the middle of a page
    cached, answer = ask(server, branch, STICKY)
    assert cached == 37
    assert ask(server, branch, STICKY | {"cache_salt": "apart"}) == (0, answer)


def test_a_stream_goes_on_through_a_kill_and_a_swap(server):
    request = GREEDY | ALL | {"prompt": PROMPT[:8], "max_tokens": 200, "temperature": 1, "seed": 3}
    wanted = server.call("/v1/completions", request | {"cache_salt": "apart"})
    victim, got = server.pid("compute"), []
    for number, chunk in enumerate(server.stream("/v1/completions", request)):
        got += chunk["choices"][0].get("token_ids") or []
        if number == 3:
            os.kill(victim, signal.SIGKILL)
    assert got == wanted["choices"][0]["token_ids"]
    assert swap(server).returncode == 0
    tokens = PROMPT[:8] + got[:100]
    assert ask(server, tokens, ALL) == (107, ask(server, tokens, ALL | {"cache_salt": "new"})[1])


def test_settings_are_defaults_and_saved_pages_have_their_picks(server, model, tmp_path):
    tokens, off = prompt(3, 70), {"expert_stickiness": 0}
    sticky, plain = ask(server, tokens, STICKY)[1], ask(server, tokens, {})[1]
    assert sticky != plain
    for cached in (0, 64):
        with serve(model, "--state-dir", tmp_path, "--expert-stickiness", "2") as saving:
            assert ask(saving, tokens, {}) == (cached, sticky)
            assert ask(saving, tokens, off) == (cached, plain)
    assert len({path.stat().st_size for path in tmp_path.glob("conversations/*.page")}) == 2


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/v1/completions", {"prompt": "a", "max_tokens": 1}),
        ("/completion", {"prompt": "a", "n_predict": 1}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "a"}], "max_tokens": 1}),
        ("/v1/messages", {"messages": [{"role": "user", "content": "a"}], "max_tokens": 1}),
        ("/v1/responses", {"input": "a", "max_output_tokens": 1}),
    ],
)
def test_a_bad_value_is_refused_by_name(server, route, body):
    server.call(route, body | ALL)
    for name, value in [("expert_top_k", 1.5), ("expert_top_p", 2), ("expert_stickiness", -1)]:
        with server.open(route, body | {name: value}) as reply:
            assert reply.status == 400
            assert name in json.load(reply)["error"]["message"]


def test_perplexity_prices_them_against_the_same_model_without(model, tmp_path):
    (tmp_path / "text").write_text("Larder keeps its experts on disk. " * 20)

    def divergence(*dials):
        flags = ["-f", tmp_path / "text", "--context", "64", "--chunks", "1", "--kv-type", "f32"]
        result = larder("perplexity", model, "--base", model, *flags, "--json", *dials)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["kl_divergence"]

    assert divergence("--expert-top-k", "3") == 0 < divergence("--expert-top-k", "1")
