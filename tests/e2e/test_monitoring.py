"""What the log and `larder status` tell of an instance's work."""

import json
import re
import socket

from tests.e2e.continuity import ask, prompt, replace, swap
from tests.e2e.support import GREEDY, larder, serve, wait_until

TEXT = "/v1/completions"
# With a chunk of one token and the least cache, the prompt takes far longer than any test.
SLOW = ("--rope-scaling", "linear:1000", "--context", "131072", "--prefill-chunk", "1")
SLOW += ("--expert-cache", "min", "--threads", "1")
ENDLESS = {"prompt": prompt(1, 130_000), "stream": True}


def status_of(server):
    result = larder("status", "--instance", server.instance)
    assert result.returncode == 0, result.stderr
    return result.stdout


def log_reader(capfd):
    """Gives all that has been logged so far."""
    parts = []

    def read():
        parts.append(capfd.readouterr().err)
        return "".join(parts)

    return read


def test_a_prefill_that_lasts_shows_in_the_log_and_the_status(tiny_model, capfd):
    log = log_reader(capfd)
    with serve(tiny_model, *SLOW, "--parallel", "1") as server:
        assert "requests none" in status_of(server)
        ask(server, prompt(1, 33), 1)
        room = server.call("/status")["conversations"]["tokens_total"]
        assert room >= 131072
        assert f"KV cache room for {room} tokens" in status_of(server)
        with (
            server.open(TEXT, ENDLESS) as first,
            server.open(TEXT, {"prompt": [5, 6, 7], "stream": True}) as second,
        ):
            first_id, second_id = (reply.headers["X-Request-Id"] for reply in (first, second))
            figures = r"\d+ of 130000 tokens \(33 reused\)\W+[\d.]+ tok/s\W+about \d+ \w+.* left"
            wait_until(lambda: re.search(f"{first_id}: prefill at {figures}", log()), "the line")
            shown = status_of(server)
            assert "1 running · 1 waiting" in shown
            assert re.search(f"prefill {figures} .* {TEXT} · {first_id}", shown)
            assert re.search(f"waiting a prompt of 3 tokens .* {second_id}", shown)
            assert server.call("/status")["conversations"]["tokens_in_use"] == 130_000
        wait_until(lambda: not server.call("/status")["requests"], "the list to empty")
        cancelled = rf"{first_id}: {TEXT}, .*\d+ of 130000 prompt .*: cancelled"
        wait_until(lambda: re.search(cancelled, log()), "the last line")


def test_the_log_names_the_model_and_each_request_but_no_text(tiny_model, capfd):
    log = log_reader(capfd)
    with serve(tiny_model, "--top-k", "7", "--dense-type", "q8_0", "--context", "64") as server:
        body = GREEDY | {"prompt": "a secret", "max_tokens": 9}
        text = server.call(TEXT, body)["choices"][0]["text"]
        # A stop string ends it in the gateway, which must know the hits without compute's help.
        stopped = server.call("/v1/completions", body | {"stop": text[-4:], "prompt": "a secret"})
        assert stopped["choices"][0]["finish_reason"] == "stop"
        assert stopped["timings"]["expert_hits"] > 0
        refusals = [
            (TEXT, b'{"secret', "400"),
            (TEXT, {"prompt": "a", "logit_bias": {"secret": 1}}, "400, param logit_bias"),
            (TEXT, {"prompt": "secret " * 99}, "400, code context_length_exceeded, param prompt"),
            ("/v1/messages", {"messages": [{"role": "secret"}]}, "400, param messages[0].role"),
            ("/status", {}, "405"),
        ]
        lines = []
        for path, sent, words in refusals:
            with server.open(f"{path}?key=secret", sent) as reply:
                lines.append(f"{reply.headers['X-Request-Id']}: POST {path} refused with {words}\n")
        for target in (b"/\xc2\x9b31m\\" + b"a" * 9000, b"/\x1b[2J"):
            with socket.create_connection(("127.0.0.1", server.port)) as connection:
                connection.sendall(b"GET " + target + b" HTTP/1.1\r\n\r\n")
                connection.recv(1)
        lines.append(rf": GET /\xc2\x9b31m\x5c{'a' * 73}... refused with 404" + "\n")
        lines.append(": an unread request refused with 400\n")
        for _ in range(100):
            server.open("/absent").close()
        server.call(TEXT, {"prompt": "a", "max_tokens": 0})
        wait_until(lambda: " 0 generated" in log(), "the last line")
        version = server.call("/status")["version"]
    for line in lines:
        assert line in log()
    assert 0 < log().count("GET /absent refused with 404") < 100
    assert "secret" not in log()
    rates = r"\(0 reused\) at [\d.]+ tok/s, 9 generated at [\d.]+ tok/s, \d+% cache hits"
    assert re.search(rf"{TEXT}, .*prompt tokens {rates}, [\d.]+ s: length", log())
    assert f"Larder {version}\n" in log()
    assert re.search(r"architecture qwen3_moe; dense weights Q8_0 \d+%, .*; experts B?F", log())
    assert "chat template: the model's own; tool format: generic" in log()
    assert re.search(r"sampling defaults: temperature [\d.]+, top-k 7, ", log())


def test_a_swap_is_no_restart(tiny_model):
    with serve(tiny_model) as server:
        assert swap(server).returncode == 0
        assert swap(server, tiny_model / "config.json").returncode == 1
        status = json.loads(larder("status", "--json", "--instance", server.instance).stdout)
        assert (status["swaps"], status["restarts"]["compute"]) == (1, 0)
        replace(server, "compute")
        assert re.search("compute  pid .* · 1 restart · 1 swap\n", status_of(server))
        with server.open("/metrics") as reply:
            metrics = reply.read().decode()
        assert "\nlarder_swaps_total 1\n" in metrics
        assert '\nlarder_restarts_total{service="compute"} 1\n' in metrics
