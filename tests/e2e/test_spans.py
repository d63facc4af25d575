"""An image is encoded once, gives one answer however it is computed, and holds up no stream."""

import dataclasses
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from tests.e2e.continuity import prompt, replace, swap
from tests.e2e.gpus import gpus, lavapipe, real_card, serve_when_open, shim, total
from tests.e2e.support import GREEDY, larder, serve, wait_until
from tests.fixtures.media import TALL, WIDE, picture, user_message
from tests.fixtures.towers import TOWERS

CHAT = "/v1/chat/completions"
# Three position axes and recurrent states; and attention in both directions.
KINDS = ["qwen3_5_moe", "gemma4"]
ROUTED_APART = "deepseek_v41"  # an image has its own router biases, and no n-grams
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


@pytest.mark.parametrize("name", [*KINDS, ROUTED_APART])
@pytest.mark.parametrize("flags", [("--threads", "1"), ("--expert-cache", "min", "--threads", "3")])
def test_chunks_stretches_and_neighbours_change_no_bit(name, flags, tower, expected):
    chunk = "64" if name == "gemma4" else "11"
    with (
        serve(tower(name), "--prefill-chunk", chunk, *flags) as server,
        ThreadPoolExecutor() as pool,
    ):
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


@pytest.mark.parametrize("name", [*KINDS, ROUTED_APART])
@pytest.mark.parametrize("kind", ["shim", "lavapipe", "card"])
def test_a_gpu_has_the_cpus_bits(kind, name, larder_on_shim, tower, expected):
    device = {"shim": lambda: shim(larder_on_shim), "lavapipe": lavapipe, "card": real_card}[kind]()
    flags = ("--gpu-offload", "on", "--gpu-memory", "32M", "--prefill-chunk", "64")
    with serve_when_open(device, tower(name), *flags) as server:
        assert ask(server, user_message(*QUESTION))[1] == expected(name)
        wait_until(lambda: total(server, "dense_rows"), "the counts")
        assert {gpu["state"] for gpu in gpus(server)} == {"on"}


def write_variant(folder, widening=1, **processor):
    """Qwen's, with each expert's rows repeated, or with other settings for its processor."""
    tiny = TOWERS["qwen3_5_moe"]
    tensors = tiny.tensors(0)
    for name in tensors:
        if ".experts." in name:
            axis = -1 if "down_proj" in name else -2
            tensors[name] = np.repeat(tensors[name] / widening**0.5, widening, axis)
    width = widening * tiny.text["moe_intermediate_size"]
    documents = {name: each | processor for name, each in tiny.documents.items()}
    model = dataclasses.replace(
        tiny, text=tiny.text | {"moe_intermediate_size": width}, documents=documents
    )
    return model.write(folder, tensors)


def test_a_stream_goes_on_beside_an_image_which_outlives_compute(tmp_path):
    model = write_variant(tmp_path / "model", max_pixels=1 << 20)
    large = user_message(picture((960, 960)), "?")
    flags = ("--threads", "1", "--speculation", "off")
    with (
        serve_and_count(model, tmp_path, *flags) as (server, encoded),
        ThreadPoolExecutor() as pool,
    ):
        chunks = server.stream(CHAT, body(large, return_progress=True))
        next(chunk for chunk in chunks if "prompt_progress" in chunk)
        server.score(prompt(1, 4), 2)
        assert encoded() == 0
        os.kill(server.pid("compute"), signal.SIGKILL)
        again = pool.submit(ask, server, large, cache_salt="anew")
        scores = [chunk["choices"][0].get("logprobs") for chunk in chunks if chunk["choices"]]
        tokens = [token for each in scores if each for token in each["content"]]
        assert tokens == again.result()[1]["logprobs"]["content"]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Its experts are worth borrowing from."""
    return write_variant(tmp_path_factory.mktemp("wide"), widening=72)


def test_the_expert_cache_lends_images_their_memory_and_gets_it_back(wide):
    common = ("--gpu", "off", "--context", "1024", "--threads", "2", "--prefill-chunk", "16")
    question = user_message(*QUESTION)
    with serve(wide, *common) as server:
        _, answer = ask(server, question)
    with serve(wide, *common, "--memory", "520M") as server:
        slots = server.store()["expert_slots"]
        assert slots < server.store()["experts_total"]
        assert ask(server, question)[1] == answer
        assert slots / 2 - 1 <= server.store()["expert_slots"] < 0.7 * slots
        assert swap(server).returncode == 0
        wait_until(lambda: server.store()["expert_slots"] == slots, "the loan's end")

        assert swap(server, None, "--memory", "340M").returncode == 0
        server.score(prompt(1, 4), 2)
        with server.open(CHAT, body(user_message(picture(TALL, 2), "?"))) as reply:
            assert reply.status == 400
            assert "raise --memory" in json.load(reply)["error"]["message"]


def test_an_integrated_gpu_holds_none_of_what_the_cache_lends(wide):
    flags = ("--context", "1024", "--memory", "960M", "--gpu-memory", "64M")
    with serve_when_open(lavapipe("integrated"), wide, *flags) as server:
        slots = server.store()["expert_slots"]
        server.score(prompt(1, 20), 2)
        wait_until(lambda: total(server, "experts"), "experts that are read in place")
        ask(server, user_message(picture(TALL), "?"), max_tokens=1)
        assert server.store()["expert_slots"] < slots


def test_an_answer_outlives_settings_that_could_not_encode_its_image(tmp_path):
    model = write_variant(tmp_path, max_pixels=1 << 20)
    request = body(
        user_message(picture(WIDE), "?"), max_tokens=1500, logprobs=False, top_logprobs=None
    )
    with serve(model, "--threads", "1", "--speculation", "off") as server:
        chunks = server.stream(CHAT, request)
        next(chunk for chunk in chunks if chunk["choices"][0]["delta"].get("content"))
        assert swap(server, None, "--image-max-tokens", "16").returncode == 0
        assert list(chunks)[-1]["choices"][0]["finish_reason"] == "length"


def test_a_tower_takes_nothing_from_text(tmp_path):
    model = write_variant(tmp_path, widening=8)
    speeds = ("--core-speed", "100", "--memory-speed", "20", "--disk-speed", "2", "--cores", "2")

    def plans():
        results = [
            larder("plan", model, "--json", "--ram", "8G", *speeds, "--memory", f"{memory}M")
            for memory in (310, 320)
        ]
        return [(plan["context"], plan["ram"]) for plan in (json.loads(r.stdout) for r in results)]

    seeing = plans()
    (model / "preprocessor_config.json").write_text('{"do_resize": false}')
    for (context, ram), (blind_context, blind_ram) in zip(seeing, plans(), strict=True):
        assert (context, ram["experts"]) == (blind_context, blind_ram["experts"])
        assert blind_ram["tower_bytes"] == blind_ram["lent_tower_bytes"] == 0
