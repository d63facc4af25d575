"""Prefix reuse, saved state, batching and disk faults, through the real processes."""

import json
import os
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

from tests.e2e.continuity import ask, prompt, replace
from tests.e2e.support import GREEDY, larder, serve, wait_until

SIXTEEN_PAGES = "588K"  # of the tiny model


def test_reuse_is_reported_and_changes_no_bit(tiny_model):
    first = prompt(1, 50)
    with serve(tiny_model, "--context", "128", "--kv-cache", SIXTEEN_PAGES) as server:
        cached, answer = ask(server, first)
        assert cached == 0
        second = first + answer["token_ids"] + prompt(2, 10)
        assert ask(server, prompt(3, 100))[0] == 0
        cached, warm = ask(server, second)
        assert cached == 53
        ask(server, prompt(4, 100))
        assert ask(server, second)[0] == 63
        assert 0 < ask(server, prompt(3, 100))[0] < 99  # the oldest has lost its end

        chat = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
        usage = [server.call("/v1/chat/completions", chat)["usage"] for _ in range(2)][1]
        assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1
    with serve(tiny_model) as server:
        assert ask(server, second) == (0, warm)


def test_spare_memory_holds_more_conversations_than_may_run(tiny_model):
    prompts = [prompt(seed, 100) for seed in range(6)]
    with serve(tiny_model, "--context", "128", "--parallel", "1") as server:
        assert [ask(server, tokens)[0] for tokens in 2 * prompts] == 6 * [0] + 6 * [99]


def test_what_is_evicted_or_preempted_comes_back_from_disk(tiny_model, tmp_path):
    flags = ("--context", "256", "--kv-cache", SIXTEEN_PAGES, "--state-dir", tmp_path)
    prompts = [prompt(seed, 100) for seed in range(3)]
    with serve(tiny_model, *flags) as server, ThreadPoolExecutor(3) as pool:
        assert server.call("/status")["conversations"]["pages_total"] == 16
        together = list(pool.map(lambda tokens: ask(server, tokens, 60)[1], prompts))
        for tokens, answer in zip(prompts, together, strict=True):
            cached, again = ask(server, tokens, 60)
            assert cached >= 96
            assert again == answer


def test_conversations_and_heat_outlast_a_full_stop(tiny_model, tmp_path, capfd):
    state = tmp_path / "state"
    flags = ("--state-dir", f"{state}/", "--expert-cache", "50%")
    with serve(tiny_model, *flags) as server:
        _, answer = ask(server, prompt(1, 100), 20)
        # Only the compute that served a request can store its tokens. Any can save its pages.
        wait_until(lambda: list(state.glob("*/tokens/*.tokens")), "the tokens")
        replace(server, "compute")
    (heat,) = state.glob("*.heat")
    pages, (tokens,) = list(state.glob("conversations/*.page")), state.glob("*/tokens/*")
    assert len(pages) == 7
    assert {path.stat().st_mode & 0o777 for path in (heat, tokens, *pages)} == {0o600}

    with serve(tiny_model, *flags) as server:
        wait_until(lambda: server.store()["experts_resident"] > 1, "the refill")
        assert server.store()["misses"] == 0
        assert ask(server, prompt(1, 100), 20) == (96, answer)

    capfd.readouterr()
    for path in (heat, *pages):
        path.write_bytes(path.read_bytes()[:-1])
    (state / "conversations/notes.txt").write_text("mine")
    with serve(tiny_model, *flags) as server:
        assert server.store()["experts_resident"] == 0
        assert ask(server, prompt(1, 100), 20) == (0, answer)
    log = capfd.readouterr().err
    assert f"skipping {heat}: it is damaged" in log
    assert ".page: it is damaged" in log
    assert "notes.txt: it is not a saved page" in log

    with serve(tiny_model, *flags, "--kv-type", "f32") as server:
        assert ask(server, prompt(1, 100))[0] == 0
    assert "another model, version or kv-type" in capfd.readouterr().err


def test_a_state_dir_that_cannot_be_used_is_refused(tiny_model):
    result = larder("serve", tiny_model, "--port", "0", "--state-dir", tiny_model / "config.json")
    assert result.returncode == 1
    assert "state-dir: cannot write in" in result.stderr


def test_a_state_dir_that_goes_bad_stops_no_restart(tiny_model, tmp_path, capfd):
    state = tmp_path / "state"
    with serve(tiny_model, "--state-dir", state) as server:
        shutil.rmtree(state)
        state.touch()
        for service in ("compute", "loader"):
            replace(server, service)
        ask(server, prompt(1, 20))
    assert "a conversation was not saved" in capfd.readouterr().err


def test_a_batch_reads_each_expert_once_for_all(tiny_model):
    body = GREEDY | {"prompt": [5], "max_tokens": 100}
    with serve(tiny_model, "--expert-cache", "min") as server, ThreadPoolExecutor(4) as pool:
        answer = server.call("/v1/completions", body)["choices"]
        alone = server.store()["misses"]
        compute = server.pid("compute")
        os.kill(compute, signal.SIGSTOP)
        replies = [pool.submit(server.call, "/v1/completions", body) for _ in range(4)]
        wait_until(lambda: server.call("/status")["services"]["gateway"]["requests"] == 4, "all")
        os.kill(compute, signal.SIGCONT)
        assert [reply.result()["choices"] for reply in replies] == 4 * [answer]
        assert server.store()["misses"] - alone < 2 * alone


def test_past_the_queue_a_request_gets_429(tiny_model):
    body = GREEDY | {"prompt": [5], "max_tokens": 3}
    with serve(tiny_model, "--parallel", "1", "--queue", "2") as server:
        compute = server.pid("compute")
        os.kill(compute, signal.SIGSTOP)
        admitted = [server.open("/v1/completions", body | {"stream": True}) for _ in range(3)]
        with server.open("/v1/completions", body) as refused:
            assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
        os.kill(compute, signal.SIGCONT)
        assert all(reply.read().endswith(b"[DONE]\n\n") for reply in admitted)


def test_a_reader_that_never_reads_holds_up_nobody(tiny_model):
    body = GREEDY | {"prompt": [5], "max_tokens": 250, "logprobs": 20, "stream": True}
    text = json.dumps(body)
    with serve(tiny_model, "--parallel", "1") as server, socket.socket() as slow:
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        slow.connect(("127.0.0.1", server.port))
        head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text)}"
        slow.sendall(f"{head}\r\nConnection: close\r\n\r\n{text}".encode())
        assert b"200" in slow.recv(16)
        ask(server, prompt(1, 10))
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)  # or TCP may take minutes
        assert slow.makefile("rb").read().count(b"data: ") > 250


def test_a_changed_file_fails_the_requests_that_need_it_until_it_is_back(tiny_model, tmp_path):
    file = shutil.copytree(tiny_model, tmp_path / "model") / "model.safetensors"
    backup = shutil.copy2(file, tmp_path / "backup")
    body = GREEDY | {"prompt": prompt(1, 30), "max_tokens": 5}
    with serve(file.parent, "--expert-cache", "min") as server, ThreadPoolExecutor(3) as pool:
        answer = server.call("/v1/completions", body)["choices"]

        def failure(_):
            with server.open("/v1/completions", body) as reply:
                assert reply.status == 500
                return json.load(reply)["error"]["message"]

        os.truncate(file, file.stat().st_size // 2)
        assert set(pool.map(failure, range(3))) == {f"cannot read {file}: it has become shorter"}
        os.truncate(file, backup.stat().st_size)
        assert f"cannot read {file}: it has changed" in failure(None)
        backup.rename(file)
        assert server.call("/v1/completions", body)["choices"] == answer
