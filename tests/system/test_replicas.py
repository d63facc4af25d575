"""Two replicas behind HAProxy, with the configuration that is shipped."""

import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from tests.e2e.support import ROOT, Server, larder, private_instance, serve, wait_until
from tests.system.machine import require

FLAGS = ["--drain", "100", "--threads", "1", "--context", "4096", "--keep-cache"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_healthy(server):
    with suppress(OSError), server.open("/health") as reply:
        return reply.status == 200
    return False


def generated(replica):
    return replica.call("/status")["tokens_generated"]


@pytest.fixture
def site(model, tmp_path):
    require("haproxy")
    with ExitStack() as stack:

        def start(instance, port=0):
            return stack.enter_context(serve(model, *FLAGS, f"--port={port}", instance=instance))

        names = [private_instance(), private_instance()]
        for name in names:
            stack.callback(larder, "drop-cache", "--instance", name)
        replicas, port = [start(name) for name in names], free_port()
        text = (ROOT / "configs/haproxy.cfg").read_text()
        for old, new in {8000: port, 8081: replicas[0].port, 8082: replicas[1].port}.items():
            text = text.replace(f":{old}\n", f":{new}\n")
        (tmp_path / "haproxy.cfg").write_text(text)
        process = stack.enter_context(subprocess.Popen(["haproxy", "-f", tmp_path / "haproxy.cfg"]))
        stack.callback(process.terminate)
        balancer = Server(process, "", port)
        wait_until(lambda: is_healthy(balancer), "HAProxy")
        yield balancer, replicas, start


def turn(balancer, messages, tokens=8):
    """Adds an answer and the next question, and gives the usage."""
    body = {"messages": messages, "max_tokens": tokens, "ignore_eos": True}
    chunks = list(
        balancer.stream("/v1/chat/completions", body | {"stream_options": {"include_usage": True}})
    )
    assert chunks[-1]["usage"]["completion_tokens"] == tokens
    messages += [{"role": "assistant", "content": "So."}, {"role": "user", "content": "And?"}]
    return chunks[-1]["usage"]


def test_later_turns_find_their_prefix(site):
    balancer, replicas, _ = site
    system = [{"role": "system", "content": "Be brief."}]
    conversations = [
        [
            *system[: i % 2],
            {"role": "user", "content": text if i % 3 else [{"type": "text", "text": text}]},
        ]
        for i, text in enumerate(f"{n} is my question. " * 8 for n in range(7))
    ]
    lengths = [turn(balancer, messages)["prompt_tokens"] for messages in conversations]
    assert all(map(generated, replicas))
    for _ in range(2):
        for i, messages in enumerate(conversations):
            usage = turn(balancer, messages)
            assert usage["prompt_tokens_details"]["cached_tokens"] >= lengths[i]
            lengths[i] = usage["prompt_tokens"]


def test_replicas_are_restarted_in_turn_with_no_failed_request(site):
    balancer, replicas, start = site
    enough = threading.Event()

    def talk(client):
        count = 0
        while not enough.is_set():
            messages = [{"role": "user", "content": f"{client} asks question {count}."}]
            for _ in range(3):
                turn(balancer, messages, 200)
                count += 1
        return count

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(talk, client) for client in range(4)]

        def wait_for_work(replica):
            wait_until(lambda: generated(replica) or any(each.done() for each in clients), "work")

        try:
            for replica in replicas:
                wait_for_work(replica)
                replica.process.terminate()
                assert replica.process.wait() == 0
                wait_for_work(start(replica.instance, replica.port))
        finally:
            enough.set()
        assert all(client.result() > 0 for client in clients)
