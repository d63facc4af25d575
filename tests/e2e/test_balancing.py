"""What a balancer or a router needs of a replica."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

from tests.e2e.continuity import held
from tests.e2e.scaling import answer
from tests.e2e.support import PATIENCE_S, serve, wait_until

NAME = 'a "b" \\'


def load(server):
    with server.open("/metrics") as reply:
        lines = [line for line in reply.read().decode().splitlines() if line.startswith("vllm:")]
    label = f"{{model_name={json.dumps(NAME)}}} "
    return {name: float(value) for name, value in (line.split(label) for line in lines)}


def health(server):
    with server.open("/health") as reply:
        return reply.status


def test_the_load_has_vllms_names(tiny_model):
    flags = [
        "--alias",
        NAME,
        "--parallel",
        "1",
        "--isa",
        "reference",
        "--rope-scaling",
        "linear:64",
    ]
    body = {"prompt": [5], "max_tokens": 30000, "ignore_eos": True, "stream": True}
    idle = dict.fromkeys(
        ["vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc"], 0
    )
    with serve(tiny_model, *flags) as server, ThreadPoolExecutor(1) as pool:
        assert load(server) == idle
        with server.open("/v1/completions", body):
            wait_until(lambda: load(server)["vllm:num_requests_running"] == 1, "the first")
            second = pool.submit(answer, server)
            wait_until(lambda: load(server)["vllm:num_requests_waiting"] == 1, "a queue")
            assert load(server)["vllm:num_requests_running"] == 1
            assert 0 < load(server)["vllm:kv_cache_usage_perc"] < 1
        second.result()
        wait_until(lambda: load(server) == idle, "no load")


def test_only_the_metrics_can_be_made_public(tiny_model):
    for setting, status in [("off", 401), ("on", 200)]:
        with (
            serve(tiny_model, "--api-key", "k", "--public-metrics", setting) as server,
            server.open("/metrics") as metrics,
            server.open("/status") as other,
        ):
            assert (metrics.status, other.status) == (status, 401)


def test_a_stop_waits_for_open_requests(tiny_model):
    with serve(tiny_model, "--drain", "1000") as server, ThreadPoolExecutor(1) as pool:
        expected = answer(server)
        with held(server.pid("compute")):
            reply = pool.submit(answer, server)
            wait_until(lambda: server.call("/status")["services"]["gateway"]["requests"], "it")
            server.process.terminate()
            wait_until(lambda: health(server) == 503, "the check to fail")
        assert reply.result() == expected
        assert server.process.wait(PATIENCE_S) == 0


def test_a_second_signal_does_not_wait(tiny_model):
    with serve(tiny_model, "--drain", "1000") as server, ThreadPoolExecutor(1) as pool:
        os.kill(server.pid("compute"), signal.SIGSTOP)
        reply = pool.submit(answer, server)
        wait_until(lambda: server.call("/status")["services"]["gateway"]["requests"], "it")
        server.process.terminate()
        wait_until(lambda: health(server) == 503, "the check to fail")
        server.process.terminate()
        assert server.process.wait(PATIENCE_S) == 0
        assert reply.exception()
