"""Several models behind one gateway."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.continuity import held, prompt, replace, swap
from tests.e2e.several import Gauge, complete, descendants, gauged, loaded, models
from tests.e2e.support import BIN, GREEDY, LARDER, larder, private_instance, serve, wait_until
from tests.fixtures.bench_model import write_bench_model
from tests.fixtures.pooled import write_pooled

MIB = 1 << 20
ALLOWANCE = 272 * MIB  # of each model's share, for its processes
ROOM_FOR_ONE = ("--memory", "450M", "--gpu", "off")
TOKENS = prompt(1, 40)


@pytest.fixture(scope="module")
def pair(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    (folder / "qwen").symlink_to(oracle("qwen3_moe"))
    (folder / "Next").symlink_to(oracle("qwen3_next"))
    return f"--models={folder / 'qwen'}/, {folder / 'Next'}"


@pytest.fixture(scope="module")
def alone(oracle):
    answers = {}
    for name, family in (("qwen", "qwen3_moe"), ("Next", "qwen3_next")):
        with serve(oracle(family)) as server:
            answers[name] = complete(server, "any", TOKENS)["choices"]
    assert answers["qwen"] != answers["Next"]
    return answers


def error_of(server, path, body=None):
    with server.open(path, body) as reply:
        return reply.status, json.load(reply)["error"]["message"]


def status_of(server, model):
    return server.call(f"/status?model={model}")


def test_a_request_loads_its_model_and_nothing_else_does(pair, alone):
    with serve(pair) as server:
        client = openai.OpenAI(base_url=server.url + "/v1", api_key="none")
        assert [(each.id, each.loaded) for each in client.models.list()] == [
            ("qwen", False),
            ("Next", False),
        ]
        assert client.models.retrieve("next").id == "Next"
        assert server.call("/health") == {"status": "ok"}
        assert (server.call("/status")["ready"], server.call("/status")["model"]) == (True, None)
        assert not status_of(server, "qwen")["ready"]
        assert server.call("/experts?model=qwen") == {"layers": []}
        assert "2 to load on demand" in larder("status", "--instance", server.instance).stdout
        assert error_of(server, "/v1/completions", {"prompt": "a"}) == (
            400,
            "model is required; the models are qwen, Next",
        )
        assert error_of(server, "/v1/completions", {"model": 1, "prompt": "a"})[0] == 400
        assert error_of(server, "/v1/completions", {"model": "x" * 9000, "prompt": "a"})[0] == 404
        assert error_of(server, "/status?model=org%2Frepo")[1].startswith("the model 'org/repo' is")
        with pytest.raises(anthropic.NotFoundError, match="the models are qwen, Next"):
            anthropic.Anthropic(base_url=server.url, api_key="none").messages.create(
                model="other", max_tokens=1, messages=[{"role": "user", "content": "a"}]
            )
        with server.open("/api/generate", {"model": "qwen", "keep_alive": 0}) as reply:
            assert reply.status == 400
        assert loaded(server) == []

        reply = complete(server, "next:latest", TOKENS)
        assert (reply["model"], reply["choices"]) == ("Next", alone["Next"])
        assert loaded(server) == ["Next"]
        assert server.call("/props?model=qwen")["model_alias"] == "qwen"
        assert loaded(server) == ["Next", "qwen"]
        assert server.call("/experts?model=qwen")["layers"]

        with server.open("/metrics") as page:
            families = list(text_string_to_metric_families(page.read().decode()))
        assert len({each.name for each in families}) == len(families)
        tokens = next(each for each in families if each.name == "larder_generated_tokens")
        assert {each.labels["model"]: each.value for each in tokens.samples} == {
            "Next": 4,
            "qwen": 0,
        }


def test_two_that_fit_stay_warm_through_kills_swaps_and_an_upgrade(pair, alone):
    def take_turns():
        for name in ("qwen", "Next", "qwen", "Next"):
            assert complete(server, name, TOKENS)["choices"] == alone[name]

    def weights_read():
        return [status_of(server, name)["store"]["bytes_read"] for name in alone]

    with serve(pair, "--memory", "3G", "--prefetch", "off", "--speculation", "off") as server:
        take_turns()
        before = weights_read()
        take_turns()
        assert [status_of(server, name)["swaps"] for name in alone] == [0, 0]
        for service in ("compute", "loader", "gateway"):
            replace(server, service)
            take_turns()
        upgrade = larder("upgrade", "--instance", server.instance)
        assert upgrade.stdout.count(" is now ") == 5, upgrade.stderr
        assert swap(server, None, "--context", "128").returncode == 0
        assert swap(server, None, "--parallel", "64").returncode == 0  # beyond their shares
        assert swap(server, None, "--alias", "a").returncode == 2
        assert "needs --memory" in swap(server, None, "--memory", "10M").stderr
        assert "exited with status 1" in swap(server, Path("/bin/false")).stderr
        take_turns()
        wait_until(lambda: {x["context"] for x in models(server).values()} == {128}, "the context")
        assert weights_read() == before
        assert complete(server, "qwen", TOKENS)["timings"]["cache_n"] >= 32


def test_a_model_is_unloaded_only_once_its_requests_have_ended(pair, alone, tmp_path):
    with (
        serve(pair, *ROOM_FOR_ONE, "--state-dir", tmp_path) as server,
        ThreadPoolExecutor() as pool,
    ):
        complete(server, "qwen", prompt(2, 8))
        first = models(server)["qwen"]["instance"]
        with held(server.pid("compute")):
            open_request = pool.submit(complete, server, "qwen", TOKENS)
            wait_until(lambda: models(server)["qwen"]["requests"] == 1, "the request")
            other = pool.submit(complete, server, "Next", TOKENS)
            # The steward, the gateway, a model's three processes, and the other's runner.
            wait_until(lambda: len(descendants(server.process.pid)) == 6, "the other's runner")
            assert (loaded(server), other.done()) == (["qwen"], False)
        assert open_request.result()["choices"] == alone["qwen"]
        assert other.result()["choices"] == alone["Next"]
        assert loaded(server) == ["Next"]

        assert swap(server, None, "--parallel", "2").returncode == 0
        again = complete(server, "qwen", TOKENS)
        assert (again["choices"], again["timings"]["cache_n"]) == (alone["qwen"], 32)
        assert models(server)["qwen"]["instance"] != first
        assert server.call("/props")["total_slots"] == 2

        names = ["qwen", "Next"] * 6
        answers = pool.map(lambda name: complete(server, name, TOKENS)["choices"], names)
        assert list(answers) == [alone[name] for name in names]


def test_an_idle_cache_shrinks_first_and_the_memory_holds(tmp_path):
    write_bench_model(tmp_path / "a.gguf", 1)
    (tmp_path / "b.gguf").symlink_to("a.gguf")
    config = tmp_path / "larder.yaml"
    config.write_text(f"models:\n  - {tmp_path}/a.gguf\n  - {tmp_path}/b.gguf\n")

    def is_whole(name):
        store = status_of(server, name)["store"]
        return store["expert_slots"] >= store["experts_total"]

    flags = ("--context", "256", "--gpu", "off", "--memory", "1300M")
    with serve(f"--config={config}", *flags) as server, gauged(server) as gauge:
        expected = complete(server, "a", TOKENS[:4])["choices"]
        assert is_whole("a")
        wait_until(lambda: 2 * (gauge.segment_bytes() + ALLOWANCE) > 1300 * MIB, "half and more")
        assert complete(server, "b", TOKENS[:4])["choices"] == expected
        assert (is_whole("a"), is_whole("b")) == (False, True)
        assert loaded(server) == ["a.gguf", "b.gguf"]
        assert status_of(server, "a")["store"]["experts_resident"] > 0
        assert complete(server, "a", TOKENS[:4])["choices"] == expected

        def swaps_after_turns():
            for name in "abab":
                assert complete(server, name, TOKENS[:4], 16)["choices"][0]["token_ids"]
            return sum(status_of(server, name)["swaps"] for name in "ab")

        # They meet at even shares: one shrinks, the other grows, and there it ends.
        assert [swaps_after_turns() for _ in range(3)][-1] <= 3
        assert gauge.most_segment_bytes + 2 * ALLOWANCE <= 1300 * MIB

        assert swap(server, None, "--memory", "640M").returncode == 0
        wait_until(lambda: loaded(server) == ["b.gguf"], "the older one to go")
        wait_until(lambda: gauge.segment_bytes() + ALLOWANCE <= 640 * MIB, "the other to shrink")
        assert complete(server, "a", TOKENS[:4])["choices"] == expected
    assert gauge.segment_bytes() == 0


def test_downloads_are_served_and_a_request_starts_none(empty_hub, oracle, alone, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setenv("OLLAMA_MODELS", os.environ["HF_HOME"])
    empty_hub.files = {each.name: each.read_bytes() for each in oracle("qwen3_moe").iterdir()}
    with serve("--gpu=off") as server:
        assert server.call("/v1/models")["data"] == []
        status, message = error_of(server, "/v1/completions", {"model": "org/repo", "prompt": "a"})
        assert (status, empty_hub.requests) == (404, [])
        assert "`larder pull`" in message
        assert larder("pull", "org/repo").returncode == 0
        for name in ("org/repo", "any name, since it is the only one"):
            reply = complete(server, name, TOKENS)
            assert (reply["model"], reply["choices"]) == ("org/repo", alone["qwen"])
        shutil.rmtree(Path(os.environ["HF_HOME"]) / "hub")
        assert [each["id"] for each in server.call("/v1/models")["data"]] == ["org/repo"]
        assert complete(server, "org/repo", TOKENS)["choices"] == alone["qwen"]


def test_a_model_that_fails_takes_no_other_with_it(oracle, alone, tmp_path):
    shutil.copytree(oracle("qwen3_next"), tmp_path / "Next")
    (tmp_path / "qwen").symlink_to(oracle("qwen3_moe"))
    instance = private_instance()
    with serve(f"--models={tmp_path}/qwen,{tmp_path}/Next", instance=instance) as server:
        gauge = Gauge(server.process.pid)
        complete(server, "qwen", TOKENS)
        (tmp_path / "Next").rename(tmp_path / "away")
        body = GREEDY | {"model": "Next", "prompt": TOKENS}
        status, message = error_of(server, "/v1/completions", body)
        assert (status, message[:18]) == (500, "cannot load Next: ")
        assert f"{tmp_path}/Next" in message
        (tmp_path / "away").rename(tmp_path / "Next")
        (tmp_path / "Next/tokenizer.json").write_text("{}")
        assert "tokenizer" in error_of(server, "/v1/completions", body)[1]
        wait_until(lambda: len(descendants(server.process.pid)) == 5, "its runner to end")
        shutil.copy(oracle("qwen3_next") / "tokenizer.json", tmp_path / "Next")
        assert complete(server, "Next", TOKENS)["choices"] == alone["Next"]

        both = gauge.segment_bytes()
        parent = Path(f"/proc/{server.pid('compute')}/stat").read_text().rpartition(")")[2]
        os.kill(int(parent.split()[1]), signal.SIGKILL)
        wait_until(lambda: loaded(server) == ["qwen"], "the loss of the runner")
        wait_until(lambda: gauge.segment_bytes() < both, "its segments to go")
        assert complete(server, "Next", TOKENS)["choices"] == alone["Next"]

        gauge.read()
        server.process.kill()
        wait_until(lambda: gauge.segment_bytes() == 0, "the runners to free their segments")
    assert "nothing to free" in larder("drop-cache", "--instance", instance).stdout


def test_models_load_after_an_upgrade_has_removed_the_old_programs(pair, alone, tmp_path):
    old = tmp_path / "old"
    old.mkdir()
    shutil.copy(LARDER, old)
    (old / "larder-gateway").symlink_to(BIN / "larder-gateway")
    with serve(pair, program=old / "larder") as server:
        assert larder("upgrade", "--instance", server.instance, "--from", BIN).returncode == 0
        shutil.rmtree(old)
        assert complete(server, "qwen", TOKENS)["choices"] == alone["qwen"]


def test_a_model_that_fits_passes_one_that_waits(pair, alone, tmp_path):
    write_pooled("bert_mean", tmp_path)
    flags = ("--memory", "560M", "--gpu", "off")
    with serve(f"{pair},{tmp_path}", *flags) as server, ThreadPoolExecutor() as pool:
        complete(server, "qwen", prompt(2, 8))
        with held(server.pid("compute")):
            open_request = pool.submit(complete, server, "qwen", TOKENS)
            wait_until(lambda: models(server)["qwen"]["requests"] == 1, "the request")
            other = pool.submit(complete, server, "Next", TOKENS)
            wait_until(lambda: len(descendants(server.process.pid)) == 6, "the other's runner")
            assert server.call("/v1/embeddings", {"model": tmp_path.name, "input": "a"})["data"]
            assert not other.done()
        assert open_request.result()["choices"] == alone["qwen"]
        assert other.result()["choices"] == alone["Next"]


def test_a_list_is_checked_at_the_start(oracle, tmp_path):
    for folder in ("one", "two"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "m").symlink_to(oracle("qwen3_moe"))
    flags = ("--instance", private_instance(), "--port", "0")
    twins = larder("serve", "--models", f"{tmp_path}/one/m,{tmp_path}/two/m", *flags)
    assert "would both be named 'm'" in twins.stderr
    tight = larder("serve", "--models", tmp_path / "one/m", "--memory", "100M", *flags)
    assert (tight.returncode, "m: with these settings it needs" in tight.stderr) == (1, True)
