"""Swaps, crashes and hangs, through the real processes."""

import os
import shutil
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import permutations
from pathlib import Path

import pytest

from tests.e2e.continuity import COMPUTE, ask, held, prompt, replace, script, swap
from tests.e2e.support import BIN, GREEDY, Server, larder, private_instance, serve, wait_until

SAMPLED = GREEDY | {"prompt": prompt(0, 40), "max_tokens": 200, "temperature": 1, "seed": 3}


def ids_of(chunks):
    return [token for chunk in chunks for token in chunk["choices"][0].get("token_ids") or []]


@pytest.fixture(scope="module")
def expected(tiny_model):
    with serve(tiny_model) as server:
        return ids_of(server.stream("/v1/completions", SAMPLED))


@pytest.fixture(scope="module")
def server(tiny_model):
    with serve(tiny_model, "--expert-cache", "min", "--watchdog", "8") as running:
        yield running


@pytest.mark.parametrize("event", ["swap", "compute", "loader"])
def test_an_open_stream_goes_on_with_the_same_tokens(server, expected, event):
    loader, compute = server.pid("loader"), server.pid("compute")
    chunks = server.stream("/v1/completions", SAMPLED)
    first = next(chunks)
    if event == "swap":
        assert swap(server).returncode == 0
    else:
        with held(loader):  # so that the answer cannot end first
            os.kill(compute if event == "compute" else loader, signal.SIGKILL)
    assert ids_of([first, *chunks]) == expected
    wait_until(lambda: server.call("/status")["ready"], "all services")
    assert (server.pid("compute") == compute) == (event == "loader")
    wait_until(lambda: server.call("/status")["conversations"]["pages_in_use"] == 0, "free pages")
    wait_until(lambda: server.store()["pins"] == 0, "the pins to go")


def test_nothing_is_read_or_computed_again(tiny_model):
    with serve(tiny_model, "--expert-cache", "100%") as server:
        _, answer = ask(server, prompt(1, 50))
        read = server.store()["bytes_read"]
        replace(server, "compute", lambda _: swap(server))
        assert ask(server, prompt(1, 50)) == (49, answer)
        for service in ("compute", "loader", "gateway"):
            replace(server, service)
            assert ask(server, prompt(1, 50)) == (49, answer)
        assert server.store()["bytes_read"] == read


def test_swaps_take_turns_while_health_holds(server):
    with ThreadPoolExecutor(3) as pool:
        swaps = [pool.submit(swap, server) for _ in range(3)]
        while not all(done.done() for done in swaps):
            server.call("/health")
            time.sleep(0.002)
    assert len({done.result().stdout for done in swaps if done.result().returncode == 0}) == 3


def test_no_report_shows_compute_down_during_swaps_or_after_them(server):
    def swap_and_look():
        for _ in range(3):
            assert swap(server).returncode == 0
            assert server.pid("compute")

    with ThreadPoolExecutor(1) as pool:
        swaps = pool.submit(swap_and_look)
        while not swaps.done():
            assert server.call("/status")["ready"]
            with server.open("/metrics") as reply:
                assert "\nlarder_ready 1\n" in reply.read().decode()
    swaps.result()


@pytest.mark.parametrize(
    ("successor", "reason"),
    [
        (f'exec {COMPUTE} "$@" --dense-type=q8_0', "load plan"),
        (f'exec {COMPUTE} "$@" --model=/no/such/model', "/no/such/model"),
        ("kill -9 $$", "ended before it was ready"),
        ("printf ready >&3", "crashed or hung"),
        ("printf ready >&3; exec sleep 100", "crashed or hung"),
        (None, "cannot be run: No such file"),
    ],
)
def test_a_bad_successor_leaves_the_old_one_serving(server, tmp_path, successor, reason):
    wait_until(lambda: server.pid("compute"), "compute")
    before = server.pid("compute")
    result = swap(server, script(tmp_path / "new", successor) if successor else tmp_path / "none")
    assert result.returncode == 1
    assert reason in result.stderr
    assert "goes on serving" in result.stderr
    ask(server, prompt(2, 5))
    assert server.pid("compute") == before


def test_the_watchdog_finds_a_hung_successor_and_each_hung_service(tiny_model, tmp_path, capfd):
    with serve(tiny_model, "--watchdog", "2") as server:
        _, answer = ask(server, prompt(3, 20))
        pid_file = tmp_path / "pid"
        result = swap(server, script(tmp_path / "new", f"echo $$ >{pid_file}; exec sleep 100"))
        assert "not ready within 2 s" in result.stderr
        wait_until(lambda: not Path("/proc", pid_file.read_text().strip()).exists(), "its end")
        assert "no progress" not in capfd.readouterr().err  # idle is not hung
        services = ("loader", "compute", "gateway")
        pids = [server.pid(service) for service in services]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids), "the watchdog")
        wait_until(lambda: server.call("/status")["ready"], "all services")
        assert ask(server, prompt(3, 20)) == (19, answer)
    assert capfd.readouterr().err.count("made no progress for 2 s") == 3


def test_a_crash_restarts_the_new_binary_and_a_killed_supervisor_takes_it(tiny_model, tmp_path):
    new = Path(shutil.copy(COMPUTE, tmp_path / "new build"))
    with serve(tiny_model) as server:
        for how in (lambda _: swap(server, new), None):
            assert Path(f"/proc/{replace(server, 'compute', how)}/exe").samefile(new)
        new.unlink()
        assert Path(f"/proc/{replace(server, 'compute')}/exe").samefile(COMPUTE)
        replace(server, "compute", lambda _: swap(server))
        server.process.kill()
        assert larder("drop-cache", "--instance", server.instance).returncode == 0
    assert "not running" in swap(server).stderr


@pytest.mark.parametrize("order", list(permutations(["loader", "compute", "gateway"])))
def test_the_services_start_in_any_order(tiny_model, expected, order):
    instance = private_instance()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ExitStack() as stack:
        stack.callback(larder, "drop-cache", "--instance", instance)
        for name in order:
            command = [BIN / f"larder-{name}", tiny_model, "--instance", instance, f"--port={port}"]
            process = stack.enter_context(subprocess.Popen(command, text=True))
            stack.callback(process.terminate)
            time.sleep(0.1)
        status = ("status", "--instance", instance, "--json")
        wait_until(lambda: '"ready": true' in larder(*status).stdout, "all services")
        server = Server(process, instance, port)
        assert ids_of(server.stream("/v1/completions", SAMPLED)) == expected


def test_a_kept_cache_is_adopted_until_it_is_dropped_or_unsuitable(tiny_model, tmp_path, capfd):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    instance = private_instance()

    def run(*flags):
        with serve(model, "--keep-cache", *flags, instance=instance) as server:
            resident = server.store()["experts_resident"]
            return resident > 0, ask(server, prompt(4, 40))[0]

    try:
        assert run("--expert-cache", "50%") == (False, 0)
        assert larder("serve", model, "--instance", instance, "--memory", "1M").returncode == 1
        assert run() == (True, 39)
        assert run("--expert-cache", "60%", "--context", "100") == (True, 39)
        os.utime(model / "model.safetensors", (1, 1))
        assert run() == (False, 0)
        assert "model.safetensors has changed" in capfd.readouterr().err
        assert larder("drop-cache", "--instance", instance).returncode == 0
        assert run() == (False, 0)
    finally:
        larder("drop-cache", "--instance", instance)


def test_a_running_instance_keeps_its_cache(server):
    result = larder("drop-cache", "--instance", server.instance)
    assert (result.returncode, "running" in result.stderr) == (1, True)
    ask(server, prompt(5, 5))
