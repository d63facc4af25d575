"""Expert workers, on loopback. tests/system/test_network.py has them on a network."""

import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
import zmq
from zmq.utils import z85

from tests.e2e.continuity import held, swap
from tests.e2e.scaling import (
    answer,
    in_mid_stream,
    undisturbed_stream,
    wait_for_reason,
    wait_for_work,
    wait_until_warm,
    workers_of,
    write_key,
)
from tests.e2e.support import PATIENCE_S, larder, private_instance, serve, wait_until
from tests.e2e.wire import frame, parse
from tests.fixtures import oracle_model
from tests.fixtures.gguf_file import MIXTURE, widened, write_gguf
from tests.fixtures.weights import draw_tensors

SMALL = ["--threads", "1", "--expert-cache", "min"]


def worker(model, share, *flags):
    return serve(model, "--share", share, "--threads", "1", *flags, verb="worker")


def addresses(*workers):
    return ",".join(f"127.0.0.1:{each.port}" for each in workers)


def pid_of(instance, program):
    command = ["pgrep", "--parent", str(instance.process.pid), "--exact", program]
    return int(subprocess.check_output(command))


@contextmanager
def cluster(model, shares, *flags):
    with ExitStack() as stack:
        workers = [stack.enter_context(worker(model, share, *flags)) for share in shares]
        with serve(model, *SMALL, "--workers", addresses(*workers), *flags) as server:
            wait_until_warm(server)
            yield server, workers


def alone(model):
    with serve(model) as server:
        return answer(server)


# Biases; a dense layer and shared experts; a narrower space; picks by token; rows that take turns.
@pytest.mark.parametrize("family", ["gpt_oss", "deepseek_v3", "kimi_k3", "deepseek_v4", "inkling"])
def test_the_bits_are_those_of_one_machine(oracle, family):
    expected = alone(oracle(family))
    with cluster(oracle(family), ["1/3", "2-3/3"]) as (server, _):
        for index in (0, 1):
            wait_for_work(server, index, expected)


def test_quantized_experts_that_do_not_fit_a_worker_give_the_same_bits(tmp_path):
    config = widened(oracle_model("qwen3_moe")[0])
    (model,) = write_gguf(tmp_path / "m.gguf", config, draw_tensors(config, 1), MIXTURE)
    with (
        worker(model, "1/2", "--expert-cache", "min", "--isa", "reference") as half,
        serve(model, *SMALL, "--workers", addresses(half)) as server,
    ):
        wait_for_work(server, 0, alone(model))
        assert (
            workers_of(server)[0]["experts"] * 2 + 1 == server.store()["experts_total"]
        )  # and dense


def test_a_worker_that_hangs_or_dies_is_replaced_and_rejoins_warm(tiny_model, tmp_path):
    with serve(tiny_model) as server:
        expected, stream = answer(server), undisturbed_stream(server, 400)
    key = write_key(tmp_path / "key")
    with cluster(tiny_model, ["1/2", "2/2"], "--worker-key", key) as (server, workers):
        wait_for_work(server, 0, expected)
        with held(pid_of(workers[0], "larder-worker")):
            assert answer(server) == expected
            wait_until(lambda: workers_of(server)[0]["state"] == "off", "the worker to be dropped")
            assert "worker   127.0.0.1" in larder("status", "--url", server.url).stdout
        wait_for_work(server, 0, expected)

        loader, got = pid_of(workers[1], "larder-loader"), []
        with held(loader):  # so it can only rejoin with what it has
            with in_mid_stream(server, got, 400):
                os.kill(pid_of(workers[1], "larder-worker"), signal.SIGKILL)
            assert got == stream
            wait_for_work(server, 1, expected)
            wait_until_warm(server)
        assert swap(server).returncode == 0
        wait_for_work(server, 1, expected)
        with server.open("/metrics") as reply:
            assert (
                f'larder_worker_on{{worker="{addresses(workers[1])}"}} 1' in reply.read().decode()
            )


def test_workers_that_do_not_suit_are_refused(tiny_model, oracle, tmp_path):
    key, other = write_key(tmp_path / "key"), write_key(tmp_path / "other")
    typed = tmp_path / "typed"
    typed.write_bytes(b"\xef\xbb\xbf" + key.read_bytes().upper().replace(b"\n", b"\r\n"))
    with (
        worker(oracle("olmoe"), "1/1", "--worker-key", key) as foreign,
        worker(tiny_model, "1/1", "--worker-key", key, "--prefill-chunk", "8") as narrow,
        worker(tiny_model, "1/1") as keyless,
        worker(tiny_model, "1/1", "--worker-key", other) as stranger,
    ):
        listed = addresses(foreign, narrow, keyless, stranger)
        with serve(tiny_model, *SMALL, "--workers", listed, "--worker-key", typed) as server:
            reasons = ["another checkpoint", "--prefill-chunk", "worker-key", "worker-key"]
            for index, reason in enumerate(reasons):
                wait_for_reason(server, index, reason)
            expected = answer(server)
            assert [each["picks"] for each in workers_of(server)] == [0, 0, 0, 0]

            stranger.process.terminate()
            stranger.process.wait()
            with worker(tiny_model, "1/1", "--worker-key", key, "--port", str(stranger.port)):
                wait_for_work(server, 3, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("worker --host 0.0.0.0", "--worker-key"),
        ("serve --workers 192.0.2.1:7700", "--worker-key"),
        ("serve --workers localhost", "a host and a port"),
        ("serve --workers localhost:1 --worker-key /dev/null", "64 hex digits"),
        ("worker --share 3/2", "--share"),
    ],
)
def test_bad_settings_are_refused_at_once(tiny_model, arguments, message):
    result = larder(*arguments.split(), tiny_model, "--instance", private_instance())
    assert result.returncode == 2
    assert message in result.stderr


def test_a_restart_without_the_key_goes_on_alone_until_a_swap_finds_it(tiny_model, tmp_path):
    key = write_key(tmp_path / "key")
    with cluster(tiny_model, ["1/1"], "--worker-key", key) as (server, _):
        expected, got = answer(server), []
        stream = undisturbed_stream(server, 400)
        key.rename(tmp_path / "away")
        with in_mid_stream(server, got, 400):
            os.kill(pid_of(server, "larder-compute"), signal.SIGKILL)
        assert (got, workers_of(server)) == (stream, [])
        assert "worker-key" in swap(server).stderr
        (tmp_path / "away").rename(key)
        assert swap(server).returncode == 0
        wait_for_work(server, 0, expected)


def test_a_dense_model_has_nothing_for_a_worker(oracle):
    result = larder("worker", oracle("llama"), "--port", "0", "--instance", private_instance())
    assert result.returncode == 1
    assert "none of this model's routed experts" in result.stderr


@contextmanager
def line_to(instance, server_key=None, own_secret=None):
    with zmq.Context() as context, context.socket(zmq.DEALER) as line:
        line.linger, line.rcvtimeo = 0, 1000 * PATIENCE_S
        if server_key:
            line.curve_serverkey, line.curve_secretkey = server_key, own_secret
            line.curve_publickey = zmq.curve_public(own_secret)
        yield line, f"tcp://127.0.0.1:{instance.port}"


def test_the_public_half_of_the_key_is_not_enough(tiny_model, tmp_path):
    key = write_key(tmp_path / "key")
    secret = z85.encode(bytes.fromhex(key.read_text()))
    with worker(tiny_model, "1/1", "--worker-key", key) as instance:
        for own, event in [
            (secret, zmq.EVENT_HANDSHAKE_SUCCEEDED),
            (zmq.curve_keypair()[1], zmq.EVENT_HANDSHAKE_FAILED_AUTH),
        ]:
            with (
                line_to(instance, zmq.curve_public(secret), own) as (line, address),
                line.get_monitor_socket(event) as monitor,
            ):
                line.connect(address)
                assert monitor.poll(1000 * PATIENCE_S)


def test_a_job_that_does_not_fit_gets_an_error(tiny_model):
    width = oracle_model("qwen3_moe")[0]["hidden_size"]

    def job(identity, layer=0, experts=(0,), counts=(1,), rows=(0,), floats=width):
        lists = {"experts": experts, "counts": counts, "rows": rows}
        fields = {"serial": 1, "identity": identity, "layer": layer} | lists
        return frame(job=fields, floats=bytes(4 * floats))

    with worker(tiny_model, "1/2") as instance, line_to(instance) as (line, address):
        line.connect(address)
        line.send(job(0))
        assert b"another share" in line.recv()
        with zmq.Context() as context, context.socket(zmq.ROUTER) as spy:
            spy.linger, spy.rcvtimeo = 0, 1000 * PATIENCE_S
            port = spy.bind_to_random_port("tcp://127.0.0.1")
            with serve(tiny_model, *SMALL, "--workers", f"127.0.0.1:{port}") as server:
                while parse((message := spy.recv_multipart())[1]).HasField("join"):
                    line.send(message[1])
                    spy.send_multipart([message[0], line.recv()])
                    answer(server)
        identity = parse(message[1]).job.identity
        for change in [
            {"layer": 99},
            {"experts": [], "counts": [], "rows": []},
            {"experts": [99]},
            {"experts": [1, 1], "counts": [1, 1], "rows": [0, 0]},
            {"counts": [2], "rows": [0, 0]},
            {"counts": [1, 1]},
            {"rows": [1]},
            {"floats": width + 1},
        ]:
            line.send(job(identity, **change))
            assert b"does not fit" in line.recv(), change
        line.send(job(identity))
        results = parse(line.recv())
        assert (results.results.error, results.floats) == (b"", bytes(4 * width))
