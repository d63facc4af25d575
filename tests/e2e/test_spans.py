"""An image is encoded once, gives one answer however it is computed, and holds up no other stream."""

import dataclasses
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.e2e.continuity import prompt, replace, swap
from tests.e2e.gpus import gpus, lavapipe, real_card, serve_when_open, shim, total
from tests.e2e.support import GREEDY, larder, serve, wait_until
from tests.fixtures.media import TALL, WIDE, picture, user_message
from tests.fixtures.towers import TOWERS

CHAT = "/v1/chat/completions"
# Three position axes and recurrent states; and attention in both directions.
KINDS = ["qwen3_5_moe", "gemma4"]
QUESTION = ["The harbour: ", picture(WIDE), " and the bridge: ", picture(TALL, 1), "?"]


def body(*messages, **more):
    scored = {"max_tokens": 3, "logprobs": True, "top_logprobs": 3, "repetition_penalty": 1.1}
    return GREEDY | scored | {"messages": list(messages)} | more


def ask(server, *messages, **more):
    """The prompt's tokens that were not reused, and the answer."""
    reply = server.call(CHAT, body(*messages, **more))
    return reply["timings"]["prompt_n"], reply["choices"][0]


@contextmanager
def serve_and_count(model, folder, *flags):
    """With a function that gives the number of spans that were encoded since its last call."""
    with (
        (folder / "log").open("w") as log,
        (folder / "log").open() as lines,
        serve(model, "--log-level", "debug", *flags, log=log.fileno()) as server,
    ):

        def encoded():
            server.call("/status")
            return len(re.findall(r"encoded \d+ tokens", lines.read()))

        yield server, encoded


@pytest.fixture(scope="module")
def expected(tower):
    answers = {}

    def answer(name):
        if name not in answers:
            with serve(tower(name), "--gpu", "off") as server:
                answers[name] = ask(server, user_message(*QUESTION))[1]
        return answers[name]

    return answer


@pytest.mark.parametrize("name", KINDS)
def test_the_next_turn_reuses_an_image_and_never_another(name, tower, tmp_path):
    first = user_message("Look: ", picture(WIDE), " What is it?")
    other = user_message("Look: ", picture(WIDE, 5), " What is it?")
    turn = [first, {"role": "assistant", "content": "A boat."}, user_message("And now?")]
    state = ("--state-dir", tmp_path / "state")
    with serve_and_count(tower(name), tmp_path, *state) as (server, encoded):
        whole, answer = ask(server, first, n=2)
        assert encoded() == 1
        assert swap(server).returncode == 0
        _, next_answer = ask(server, *turn)
        replace(server, "compute")
        assert ask(server, first) == (1, answer)
        assert encoded() == 0

        computed, other_answer = ask(server, other)
        assert encoded() == 1
        assert computed > whole - 16 and other_answer != answer
        # Under other words its pages are of no use, but its embeddings are.
        ask(server, user_message("See: ", picture(WIDE, 5), " What is it?"))
        assert encoded() == 0
        assert ask(server, *turn, cache_salt="anew")[1] == next_answer
        assert encoded() == 1
    with serve_and_count(tower(name), tmp_path, *state) as (server, encoded):
        assert ask(server, *turn)[1] == next_answer
        assert encoded() == 0


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("flags", [("--threads", "1"), ("--expert-cache", "min", "--threads", "3")])
def test_chunks_stretches_and_neighbours_change_no_bit(name, flags, tower, expected):
    chunk = "50" if name == "gemma4" else "11"
    with serve(tower(name), "--prefill-chunk", chunk, *flags) as server, ThreadPoolExecutor() as pool:
        assert ask(server, user_message(*QUESTION))[1] == expected(name)
        text = pool.submit(server.score, prompt(1, 150), 8)
        together = pool.map(
            lambda salt: ask(server, user_message(*QUESTION), cache_salt=salt)[1], "abc"
        )
        assert list(together) == 3 * [expected(name)]
        text.result()


def test_an_image_that_must_go_at_once_needs_a_chunk_that_holds_it(tower):
    with (
        serve(tower("gemma4"), "--prefill-chunk", "4") as server,
        server.open(CHAT, body(user_message(*QUESTION))) as reply,
    ):
        assert reply.status == 400
        assert "--prefill-chunk" in json.load(reply)["error"]["message"]


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("kind", ["shim", "lavapipe", "card"])
def test_a_gpu_has_the_cpus_bits(kind, name, larder_on_shim, tower, expected):
    device = {"shim": lambda: shim(larder_on_shim), "lavapipe": lavapipe, "card": real_card}[kind]()
    flags = ("--gpu-offload", "on", "--gpu-memory", "32M", "--prefill-chunk", "50")
    with serve_when_open(device, tower(name), *flags) as server:
        assert ask(server, user_message(*QUESTION))[1] == expected(name)
        wait_until(lambda: total(server, "dense_rows"), "the counts")
        assert {gpu["state"] for gpu in gpus(server)} == {"on"}


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    """Its experts are worth borrowing from, and it takes a picture of 900 tokens."""
    tiny = TOWERS["qwen3_5_moe"]
    processor = tiny.documents["preprocessor_config.json"] | {"max_pixels": 1 << 20}
    model = dataclasses.replace(
        tiny,
        text=tiny.text | {"moe_intermediate_size": 768},
        documents={"preprocessor_config.json": processor},
    )
    return model.write(tmp_path_factory.mktemp("roomy"), model.tensors(0))


def test_a_stream_goes_on_beside_an_image_which_outlives_compute(roomy, tmp_path):
    large = user_message(picture((960, 960)), "?")
    flags = ("--threads", "1", "--speculation", "off")
    with serve_and_count(roomy, tmp_path, *flags) as (server, encoded), ThreadPoolExecutor() as pool:
        chunks = server.stream(CHAT, body(large, return_progress=True))
        next(chunk for chunk in chunks if "prompt_progress" in chunk)
        server.score(prompt(1, 4), 2)
        assert encoded() == 0
        os.kill(server.pid("compute"), signal.SIGKILL)
        again = pool.submit(ask, server, large, cache_salt="anew")
        scores = [chunk["choices"][0].get("logprobs") for chunk in chunks if chunk["choices"]]
        tokens = [token for each in scores if each for token in each["content"]]
        assert tokens == again.result()[1]["logprobs"]["content"]


def test_the_expert_cache_lends_a_tower_its_memory_and_gets_it_back(roomy):
    common = ("--gpu", "off", "--context", "1024", "--threads", "2")
    least = int(re.findall(r"(\d+)M", larder("plan", roomy, *common, "--memory", "1M").stderr)[-1])
    with serve(roomy, *common) as server:
        _, answer = ask(server, user_message(*QUESTION))
    with serve(roomy, *common, "--memory", f"{least + 40}M") as server:
        slots, compute = server.store()["expert_slots"], server.pid("compute")
        assert slots < server.store()["experts_total"]
        with server.open(CHAT, body(user_message(picture((640, 640)), "?"), stream=True)):
            wait_until(lambda: server.store()["expert_slots"] < slots, "the loan")
        assert ask(server, user_message(*QUESTION))[1] == answer
        wait_until(lambda: server.store()["expert_slots"] == slots, "its end")
        with server.open(CHAT, body(user_message(picture((960, 960)), "?"))) as reply:
            assert reply.status == 400
            assert "--image-max-tokens" in json.load(reply)["error"]["message"]
        assert server.pid("compute") == compute
