"""A model's own head drafts what its reference does, and the answer never depends on it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.e2e.continuity import ask, prompt, swap
from tests.e2e.in_process import load
from tests.e2e.support import GREEDY, serve, wait_until
from tests.fixtures.draft_heads import (
    BLOCK_HEADED,
    HEADED,
    headed_model,
    read_drafts,
    write_headed_folder,
    write_headed_gguf,
)

SAMPLED = GREEDY | {"max_tokens": 24, "temperature": 1, "seed": 3, "logprobs": 1}
PROMPTS = [prompt(1, 1), prompt(2, 14), prompt(3, 45)]


def drafts_for(engine, case):
    """Those checked and accepted. Each token's bias leads until the penalty has seen it."""
    biases = [(token, 100 - 15 * i) for i, token in enumerate(case["answer"])]
    request = {"prompt": case["prompt"], "max_tokens": len(biases) + 1, "logit_bias": biases}
    [answer] = engine.generate(request | {"repetition_penalty": 100})
    assert answer["token_ids"][:-1] == case["answer"]
    return answer["drafts"], answer["accepted"]


def answers(server):
    """And how many drafts were checked."""
    with ThreadPoolExecutor(len(PROMPTS)) as pool:
        bodies = [SAMPLED | {"prompt": each} for each in PROMPTS]
        replies = list(pool.map(lambda body: server.call("/v1/completions", body), bodies))
    return [each["choices"] for each in replies], sum(r["timings"]["draft_n"] for r in replies)


@pytest.mark.parametrize("family", HEADED)
@pytest.mark.parametrize(
    ("write", "flags"),
    [(write_headed_folder, ""), (write_headed_gguf, "--prefill-chunk 7 --expert-cache min")],
)
def test_the_drafts_are_those_of_transformers(family, write, flags, tmp_path):
    model = write(tmp_path, *headed_model(family))
    with load(model, "--speculation", "on", "--kv-type", "f32", *flags.split()) as engine:
        for case in read_drafts(family):
            assert drafts_for(engine, case) == (4, 4), case


@pytest.mark.parametrize("flags", ["", "--prefill-chunk 7 --expert-cache min"])
def test_a_block_of_drafts_is_the_vendors(flags, tmp_path):
    model = write_headed_folder(tmp_path, *headed_model(BLOCK_HEADED))
    with load(model, "--speculation", "on", "--kv-type", "f32", *flags.split()) as engine:
        for case in 2 * read_drafts(BLOCK_HEADED):  # and again from a state, with a decoded token
            assert drafts_for(engine, case)[1] == 5, case


@pytest.mark.parametrize("family", [*HEADED, BLOCK_HEADED])
def test_the_head_changes_no_bit(family, tmp_path):
    model, traces = write_headed_folder(tmp_path, *headed_model(family)), tmp_path / "traces"
    traces.mkdir()
    results, experts = {}, {}
    for mode in ("off", "on"):
        flags = ["--speculation", mode, "--expert-cache", "50%", "--trace", traces / mode]
        with serve(model, *flags) as server:
            choices, drafted = answers(server)
            assert drafted > 24 if mode == "on" else drafted == 0
            assert swap(server).returncode == 0
            results[mode] = choices, ask(server, PROMPTS[2], 12), server.score(PROMPTS[2], 3)
            experts[mode] = server.store()["experts_total"]
    assert results["on"] == results["off"]
    assert experts["on"] > experts["off"]
    on, off = (sorted((traces / mode).read_text().splitlines()) for mode in results)
    assert on == off


@pytest.mark.parametrize("damage", ["not finite", "missing"])
def test_a_damaged_head_costs_only_its_drafts(damage, tmp_path, capfd):
    config, tensors = headed_model("deepseek_v3")
    name = f"model.layers.{config['num_hidden_layers']}.hnorm.weight"
    tensors[name][0] = np.nan
    if damage == "missing":
        del tensors[name]
    model = write_headed_folder(tmp_path, config, tensors)
    requests = [SAMPLED | {"prompt": each} for each in PROMPTS]
    with load(model, "--speculation", "off") as engine:
        expected = engine.generate(*requests)
    with load(model, "--speculation", "on") as engine:
        assert engine.generate(*requests) == expected
    assert (name in capfd.readouterr().err) == (damage == "missing")


def test_one_heat_table_serves_with_the_head_and_without(tmp_path):
    model = write_headed_folder(tmp_path, *headed_model(HEADED[0]))
    flags = ["--state-dir", tmp_path / "state", "--speculation"]
    with serve(model, *flags, "on") as server:
        ask(server, PROMPTS[2], 12)
    with serve(model, *flags, "off") as server:
        wait_until(lambda: server.store()["experts_resident"], "the hot experts")
