"""Drafts change no token and no log-probability, whether they are right or wrong."""

import os
import signal
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from tests.e2e.continuity import ask, held, prompt, swap
from tests.e2e.support import GREEDY, larder, serve, wait_until

Servers = namedtuple("Servers", "plain drafting traces")

# Each digit is a token, and no pair of them comes twice. A grammar makes this the answer.
DIGITS = "0102030405060708091213141516171819232425262728293435"
SOURCES = {
    "right": DIGITS,
    "wrong": "".join(f"{a}{b}x" for a, b in pairwise(DIGITS)),
    "mixed": "".join("x" if i % 9 == 8 else digit for i, digit in enumerate(DIGITS)),
}
# With three tokens to choose from, an answer often repeats itself, and never for long.
NARROW = GREEDY | {
    "prompt": prompt(0, 30),
    "max_tokens": 80,
    "logit_bias": {"40": 30, "41": 30, "42": 30},
    "logprobs": 2,
}
SAMPLED = NARROW | {"temperature": 1, "seed": 3}


@pytest.fixture(scope="module", params=["glm_moe_dsa", "qwen3_5_moe", "gpt_oss"])
def servers(request, oracle, tmp_path_factory):
    """For attention, a recurrence and a window's ring."""
    model, folder = oracle(request.param), tmp_path_factory.mktemp("traces")
    traces = folder / "plain", folder / "drafting"
    flags = "--speculation on --expert-cache min"
    with (
        serve(model, "--speculation", "off", "--trace", traces[0]) as plain,
        serve(model, *flags.split(), "--trace", traces[1]) as drafting,
    ):
        yield Servers(plain, drafting, traces)


def compare(servers, body, route="/v1/completions"):
    """The choice, and the drafts that were accepted and rejected."""
    plain, drafting = (server.call(route, body) for server in servers[:2])
    assert drafting["choices"] == plain["choices"]
    assert plain["timings"]["draft_n"] == 0
    accepted = drafting["timings"]["draft_n_accepted"]
    return plain["choices"][0], accepted, drafting["timings"]["draft_n"] - accepted


def dictation(source):
    schema = {"name": "digits", "schema": {"const": DIGITS}}
    return {
        "messages": [{"role": "user", "content": source}],
        "response_format": {"type": "json_schema", "json_schema": schema},
        "temperature": 0,
        "logprobs": True,
        "top_logprobs": 2,
    }


@pytest.mark.parametrize("kind", SOURCES)
def test_drafts_change_no_bit(servers, kind):
    body = dictation(SOURCES[kind]) | {"max_tokens": 45}
    choice, accepted, rejected = compare(servers, body, "/v1/chat/completions")
    assert DIGITS[:30] in choice["message"]["content"]
    assert (accepted > 0, rejected > 0) == (kind != "wrong", kind != "right")


def test_an_answer_ends_amid_right_drafts(servers):
    body = dictation(f'"{DIGITS}" and more')
    choice, accepted, rejected = compare(servers, body, "/v1/chat/completions")
    assert choice["finish_reason"] == "stop" and accepted > 30 and rejected > 0
    # The stop token is itself drafted, once the prompt is held and its last token is decoded.
    body = NARROW | {"prompt": 3 * [*range(5, 15), 1] + [*range(5, 15)], "logit_bias": {"1": 100}}
    for _ in range(2):
        choice, accepted, rejected = compare(servers, body | {"ignore_eos": False})
    assert choice["finish_reason"] == "stop" and accepted == 1 and rejected > 0


def test_sampling_and_other_requests_change_no_bit(servers):
    penalties = {"frequency_penalty": 0.2, "presence_penalty": 1, "repetition_penalty": 1.01}
    bodies = [NARROW, SAMPLED, SAMPLED | penalties | {"prompt": prompt(1, 9), "top_p": 0.9}]
    with ThreadPoolExecutor(len(bodies)) as pool:
        results = list(pool.map(lambda body: compare(servers, body), bodies))
    assert all(accepted > 0 and rejected > 0 for _, accepted, rejected in results[1:])


def test_what_drafts_leave_is_reused_and_traced_like_any_answer(servers):
    for trace in servers.traces:
        os.truncate(trace, 0)
    first = prompt(2, 20)
    choice, accepted, rejected = compare(servers, SAMPLED | {"prompt": first})
    assert accepted > 0 and rejected > 0
    assert servers.traces[0].read_text() == servers.traces[1].read_text() != ""
    second = first + choice["token_ids"] + prompt(3, 5)
    assert ask(servers.drafting, second) == (99, ask(servers.plain, second)[1])


def scored(chunks):
    choices = [chunk["choices"][0] for chunk in chunks]
    return [(each["token_ids"], each["logprobs"]) for each in choices if each.get("token_ids")]


@pytest.mark.parametrize("event", ["cancel", "swap", "kill"])
def test_an_interruption_changes_no_bit(servers, event):
    server, body = servers.drafting, SAMPLED | {"prompt": [len(event), 9], "max_tokens": 120}
    loader, compute = server.pid("loader"), server.pid("compute")
    chunks = server.stream("/v1/completions", body)
    first = [next(chunks) for _ in range(10)]
    if event == "swap":
        assert swap(server).returncode == 0
    elif event == "kill":
        with held(loader):  # so that the answer cannot end first
            os.kill(compute, signal.SIGKILL)
    else:
        chunks.close()
        first, chunks = [], server.stream("/v1/completions", body)
    assert scored([*first, *chunks]) == scored(servers.plain.stream("/v1/completions", body))
    wait_until(lambda: server.call("/status")["ready"], "all services")
    wait_until(lambda: server.call("/status")["conversations"]["pages_in_use"] == 0, "free pages")


def test_the_counts_agree_wherever_they_are_shown(tiny_model):
    with serve(tiny_model, "--speculation", "on") as server:
        timings = server.call("/v1/completions", SAMPLED)["timings"]
        drafts = server.call("/status")["drafts"]
        with server.open("/metrics") as reply:
            metrics = reply.read().decode()
        shown = larder("status", "--instance", server.instance).stdout
    drafted, accepted = timings["draft_n"], timings["draft_n_accepted"]
    assert (drafts["drafted"], drafts["accepted"]) == (drafted, accepted)
    assert 0 < accepted < drafted and 0 < drafts["steps"] < drafted
    counts = {"drafts": drafts["steps"], "draft_tokens": drafted, "accepted_tokens": accepted}
    for name, count in counts.items():
        assert f"\nlarder_spec_decode_num_{name}_total {count}\n" in metrics
    assert f"drafts   {accepted} of {drafted} accepted" in shown
