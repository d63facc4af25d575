"""Clients with different keys or salts share no cached prompt and no stored response."""

import json
import shutil
from pathlib import Path

import openai
import pytest

from tests.e2e.continuity import prompt
from tests.e2e.sdks import connect
from tests.e2e.support import GREEDY, larder, serve

STORED = Path(__file__).parents[1] / "fixtures" / "stored" / "1"
ANN, BOB = "ann,s-secret", "bob-secret"


def keys(*listed):
    return {"LARDER_API_KEY": "\n".join(listed)}


def reused(server, key, tokens, **fields):
    body = GREEDY | {"prompt": tokens, "max_tokens": 4} | fields
    usage = server.call("/v1/completions", body, **{"x-api-key": key})["usage"]
    return usage["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("family", ["qwen3_moe", "qwen3_5_moe"])
def test_keys_and_salts_share_nothing_in_memory_or_on_disk(oracle, family, tmp_path, capfd):
    clients = [(ANN, None), (BOB, None), (ANN, "a"), (ANN, "b"), (BOB, "a"), (ANN, BOB)]

    def counts(server, tokens):
        return [reused(server, key, tokens, cache_salt=salt) for key, salt in clients]

    short, long = prompt(1, 9), prompt(2, 40)
    flags = ("--state-dir", tmp_path, "--parallel", "8", "--log-level", "debug")
    with serve(oracle(family), *flags, env=keys(ANN, BOB)) as server:
        for tokens in (short, long):
            assert counts(server, tokens) == [0] * 6
            assert counts(server, tokens) == [len(tokens) - 1] * 6
        assert larder("swap", "--instance", server.instance).returncode == 0
        assert counts(server, long) == [39] * 6
        assert reused(server, BOB, long, cache_salt="b") == 0
        status = larder("status", "--json", "--instance", server.instance, env=keys(BOB, ANN))
        for service in json.loads(status.stdout)["services"].values():
            assert "secret" not in Path(f"/proc/{service['pid']}/cmdline").read_text()
    with serve(oracle(family), *flags, env=keys("new", BOB, ANN)) as server:
        assert reused(server, "new", long) == 0
        assert reused(server, ANN, long, cache_salt="c") == 0
        assert counts(server, long) == [32] * 6
    assert "secret" not in capfd.readouterr().err


def test_a_salt_divides_every_protocol(tiny_model):
    messages = [{"role": "user", "content": "Hello"}]
    routes = {
        "/v1/chat/completions": (
            {"messages": messages, "max_tokens": 1},
            lambda usage: usage["prompt_tokens_details"]["cached_tokens"],
        ),
        "/v1/responses": (
            {"input": messages, "max_output_tokens": 1},
            lambda usage: usage["input_tokens_details"]["cached_tokens"],
        ),
        "/v1/messages": (
            {"messages": messages, "max_tokens": 1},
            lambda usage: usage["cache_read_input_tokens"],
        ),
    }
    with serve(tiny_model) as server:
        for path, (body, cached) in routes.items():
            replies = [server.call(path, body | {"cache_salt": path + salt}) for salt in "aba"]
            assert [cached(reply["usage"]) > 0 for reply in replies] == [False, False, True]


@pytest.mark.parametrize("family", ["qwen3_moe", "kimi_linear"])
def test_conversations_saved_without_a_salt_stay_with_the_first_key(oracle, family, tmp_path):
    state = shutil.copytree(STORED / family, tmp_path / "state")
    with serve(oracle(family), "--state-dir", state, env=keys(ANN, BOB)):
        pass
    with serve(oracle(family), "--state-dir", state, env=keys("heir")) as server:
        assert reused(server, "heir", prompt(1, 20)) == 0
    with serve(oracle(family), "--state-dir", state, env=keys(BOB, ANN)) as server:
        assert reused(server, BOB, prompt(1, 20)) == 0
        assert reused(server, ANN, prompt(1, 20), cache_salt="a") == 0
        assert reused(server, ANN, prompt(1, 20)) == 16


@pytest.mark.parametrize("damaged", [False, True])
def test_no_key_inherits_from_an_instance_that_had_none(tiny_model, tmp_path, damaged):
    with serve(tiny_model, "--state-dir", tmp_path) as server:
        reused(server, "", prompt(1, 20))
    if damaged:
        (tmp_path / "conversations.owner").write_bytes(b"")
    with serve(tiny_model, "--state-dir", tmp_path, env=keys(ANN)) as server:
        assert reused(server, ANN, prompt(1, 20)) == 0


def test_keys_that_are_not_isolated_share_a_cache(tiny_model):
    with serve(tiny_model, "--api-key", ANN, "--api-key", BOB, "--isolate-keys", "off") as server:
        assert [reused(server, key, prompt(1, 20)) for key in (ANN, BOB)] == [0, 19]
        with server.open("/props", **{"x-api-key": "ann"}) as reply:
            assert reply.status == 401


def test_run_finds_what_an_earlier_run_saved(tiny_model, tmp_path):
    flags = ("--state-dir", tmp_path, "-p", "Hello " * 20, "-n", "1", "--log-level", "debug")
    logs = [larder("run", tiny_model, *flags).stderr for _ in range(2)]
    assert ["(0 reused)" in log for log in logs] == [True, False]
    assert " reused)" in logs[1]


def test_a_stored_response_is_its_keys_alone(tiny_model):
    with (
        serve(tiny_model, env=keys(ANN, BOB)) as server,
        connect(server, ANN) as ann,
        connect(server, BOB) as bob,
    ):
        made = ann.responses.create(model="any", input="Hello", max_output_tokens=4)
        for action in (bob.responses.retrieve, bob.responses.delete):
            with pytest.raises(openai.NotFoundError):
                action(made.id)
        with pytest.raises(openai.APIStatusError, match="previous_response"):
            bob.responses.create(model="any", input="And?", previous_response_id=made.id)
        assert ann.responses.retrieve(made.id) == made
        ann.responses.delete(made.id)
        with pytest.raises(openai.NotFoundError):
            ann.responses.retrieve(made.id)
