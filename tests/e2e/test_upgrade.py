"""`larder upgrade`, and settings that change in place."""

import http.client
import json
import os
import shutil
import signal
import subprocess

import pytest

from tests.e2e.continuity import ask, prompt, replace, script, swap
from tests.e2e.support import BIN, LARDER, PATIENCE_S, larder, serve, wait_until
from tests.e2e.upgrading import (
    FLAGS,
    SERVICES,
    SUCCESSOR,
    check_answers,
    install_successor,
    streaming,
    upgrade_and_roll_back,
    write_long_model,
)
from tests.proof import inspection
from tests.proof.damage import weight_segment

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
TURNS = "{% for message in messages %}{{ message.content }}{% endfor %}"
TAKES_ITS_TURN = "printf ready >&3; head -c2 <&3 >/dev/null; printf going >&3"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_long_model(tmp_path_factory.mktemp("long"))


def upgrade(server, folder=None, status=0):
    flags = ["--from", folder] if folder else []
    result = larder("upgrade", "--instance", server.instance, *flags)
    assert result.returncode == status, result.stderr
    return result


def change(server, *flags, status=0):
    result = swap(server, None, *flags)
    assert result.returncode == status, result.stderr
    return result


def pids(server):
    return {service: server.pid(service) for service in SERVICES}


def program_of(pid):
    return os.readlink(f"/proc/{pid}/exe")


def test_sixteen_streams_go_on_through_an_upgrade_and_a_roll_back(model, tmp_path, capfd):
    install_successor(tmp_path / "other")
    install_successor(tmp_path / "same", other_numerics=False)
    with serve(model, *FLAGS) as server:
        answers = upgrade_and_roll_back(
            server, lambda folder: upgrade(server, folder), program_of, str(tmp_path)
        )
        wait_until(lambda: len(inspection.processes(server.instance)) == 4, "the old ones to end")
    captured = capfd.readouterr()
    assert captured.err.count("making their bookkeeping anew") == 4
    assert captured.err.count("dropping the KV cache") == 2
    print(captured.out)
    with serve(model, *FLAGS) as calm:
        check_answers(calm, answers)


@pytest.mark.parametrize(
    ("service", "when"),
    [("gateway", "at once"), *((service, "as it takes over") for service in SERVICES)],
)
def test_the_old_services_go_on_if_one_successor_fails(model, tmp_path, service, when):
    old, new = tmp_path / "old", install_successor(tmp_path / "new")
    shutil.copytree(BIN, old)
    (new / f"larder-{service}").unlink()
    script(
        new / f"larder-{service}", "exit 1" if when == "at once" else f"{TAKES_ITS_TURN}; sleep 1"
    )
    with serve(model, *FLAGS, program=old / "larder") as server:
        shutil.rmtree(old)  # as by a package manager
        with streaming(server, 2) as streams:
            before = pids(server)
            assert f"cannot swap {service}" in upgrade(server, new, 1).stderr
            streams.go_on()
            wait_until(lambda: pids(server) == before, "the same processes")
        assert all(program_of(pid).startswith(str(old)) for pid in before.values())
        upgrade(server)
        assert program_of(replace(server, "loader")) == str(BIN / "larder-loader")
    with serve(model, *FLAGS) as calm:
        check_answers(calm, streams.answers)


def test_an_upgrade_whose_command_is_killed_is_undone(model, tmp_path):
    new = install_successor(tmp_path / "new")
    (new / "larder-gateway").unlink()
    script(new / "larder-gateway", f"{TAKES_ITS_TURN}; touch {tmp_path}/turn; exec sleep 100")
    with serve(model, *FLAGS) as server, streaming(server, 2) as streams:
        before = pids(server)
        command = [LARDER, "upgrade", "--instance", server.instance, "--from", new]
        with subprocess.Popen(command) as process:
            wait_until((tmp_path / "turn").exists, "the gateway's turn")
            wait_until(lambda: server.pid("loader") != before["loader"], "the new loader")
            process.kill()
        wait_until(lambda: pids(server) == before, "the old processes")
        streams.go_on()


def test_a_context_that_an_open_stream_has_outgrown_is_refused(model):
    with serve(model, *FLAGS) as server, streaming(server, 1) as streams:
        assert "an open request has" in change(server, "--context=16", status=1).stderr
        streams.go_on()


def test_a_plain_swap_stays_in_the_release_of_the_last_upgrade(tiny_model):
    with serve(tiny_model) as server:
        upgrade(server, SUCCESSOR)
        assert f"compute is now {SUCCESSOR}/" in change(server).stdout


def test_one_service_alone_cannot_bring_other_bookkeeping(model):
    with serve(model, *FLAGS) as server:
        for service in ("compute", "loader"):
            flags = ["--service", service, "--binary", SUCCESSOR / f"larder-{service}"]
            assert "`larder upgrade`" in change(server, *flags, status=1).stderr


@pytest.mark.parametrize("service", ["loader", "compute"])
def test_a_crash_after_the_programs_were_replaced_brings_in_both(model, tmp_path, service):
    shutil.copytree(BIN, tmp_path / "bin")
    with serve(model, *FLAGS, program=tmp_path / "bin/larder") as server:
        with streaming(server, 2) as streams:
            before = pids(server)
            for new in install_successor(tmp_path / "new").iterdir():
                new.replace(tmp_path / "bin" / new.name)
            os.kill(before[service], signal.SIGKILL)
            for name in ("loader", "compute"):
                wait_until(lambda n=name: server.pid(n) not in (None, before[n]), name)
            streams.go_on()
        assert server.store()["experts_resident"] > 0


def test_idle_connections_and_stored_responses_pass_to_the_new_gateway(tiny_model):
    with serve(tiny_model) as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE_S)

        def gateway():
            connection.request("GET", "/status")
            return json.load(connection.getresponse())["services"]["gateway"]["pid"]

        first, socket = gateway(), connection.sock
        stored = server.call("/v1/responses", {"input": "Hello", "max_output_tokens": 16})
        upgrade(server)
        upgrade(server)
        assert gateway() == server.pid("gateway") != first and connection.sock is socket
        assert server.call(f"/v1/responses/{stored['id']}") == stored
        assert "ready" in larder("status", "--instance", server.instance).stdout
        connection.request("GET", "/health", headers={"Connection": "close"})
        while socket.recv(4096):  # no process has another descriptor of it
            pass
        connection.close()


def test_saved_conversations_are_computed_again_for_new_numerics(oracle, tmp_path, capfd):
    pages = tmp_path / "state/conversations"
    for family in ("qwen3_moe", "qwen3_5_moe"):  # the second carries a state
        shutil.rmtree(pages.parent, ignore_errors=True)
        with serve(oracle(family), "--state-dir", pages.parent) as server:
            ask(server, prompt(1, 20))
            _, answer = ask(server, prompt(1, 70))
            wait_until(lambda: len(list(pages.glob("*.page"))) >= 4, "the pages")
            (old,) = pages.glob("tokens/*")  # the earlier turn's file has gone
            upgrade(server, SUCCESSOR)
            wait_until(lambda old=old: not old.exists(), "the recomputation")
            assert ask(server, prompt(1, 70)) == (64, answer)
        assert capfd.readouterr().err.count("computing a saved conversation of 64 tokens") == 1


def test_a_worker_is_upgraded_while_it_serves(tiny_model):
    with serve(tiny_model, "--share", "1/2", verb="worker") as helper:
        flags = ["--expert-cache", "min", "--workers", f"127.0.0.1:{helper.port}"]
        with serve(tiny_model, *flags) as server:
            _, answer = ask(server, prompt(2, 9), 16)

            def helps():
                before = server.call("/status")["workers"][0]["picks"]
                assert ask(server, prompt(2, 9), 16)[1] == answer
                return server.call("/status")["workers"][0]["picks"] > before

            assert "worker is now" in upgrade(helper).stdout
            wait_until(helps, "the new worker")


@pytest.mark.parametrize("family", ["qwen3_moe", "qwen3_5_moe"])
def test_sizes_change_with_the_experts_and_the_conversations_kept(oracle, family):
    with serve(oracle(family), "--memory", "1G", "--context", "128") as server:
        _, answer = ask(server, prompt(3, 60))
        before, read = pids(server), server.store()["bytes_read"]
        for name, value in [("context", 256), ("threads", 1), ("parallel", 2)]:
            change(server, f"--{name}={value}")
            assert server.call("/status")["services"]["compute"][name] == value
            assert ask(server, prompt(3, 60)) == (59, answer)
        assert server.pid("loader") == before["loader"]
        assert "is too small" in change(server, "--memory=1M", status=1).stderr
        replace(server, "compute")
        assert server.call("/status")["services"]["compute"]["context"] == 256
        assert ask(server, prompt(3, 60)) == (59, answer)
        assert server.store()["bytes_read"] == read


@pytest.mark.parametrize("setting", ["--kv-type=q8_0", "--rope-scaling=linear:2"])
def test_a_setting_of_the_pages_costs_only_those(model, setting):
    with serve(model, "--memory=1G", setting) as server:
        expected = ask(server, prompt(4, 200))
    with serve(model, "--memory=1G") as server:
        assert ask(server, prompt(4, 200)) != expected
        resident = server.store()["experts_resident"]
        change(server, setting)
        assert server.store()["experts_resident"] >= resident > 0
        assert ask(server, prompt(4, 200)) == expected


def taken_bytes(server):
    return int(inspection.segment_table()[weight_segment(server)][14])


def test_the_cache_shrinks_coldest_first_and_grows_in_place(tmp_path):
    model = tmp_path / "model.gguf"
    assert larder("bench", "--write", model, "--layers", "1").returncode == 0

    def warm(server):
        for token in range(10, 30):
            ask(server, [token, token], 1)

    with serve(model, "--expert-cache", "100%", "--context", "512") as server:
        warm(server)
        _, answer = ask(server, [5], 1)  # only decoding heats an expert
        full, loader = server.store(), server.pid("loader")
        taken = full["dense_bytes"] + full["expert_cache_bytes"]
        wait_until(lambda: taken_bytes(server) > taken, "the whole arena")

        change(server, "--expert-cache=10%")
        small = server.store()
        assert small["expert_slots"] == 12 < full["experts_resident"] / 2
        freed = full["expert_cache_bytes"] - small["expert_cache_bytes"]
        wait_until(lambda: taken_bytes(server) < taken - 0.9 * freed, "the memory to go")
        assert server.store()["experts_resident"] == small["expert_slots"]
        change(server, "--kv-type=f32")
        change(server, "--kv-type=f16")
        assert ask(server, [5], 1) == (0, answer)
        assert server.store()["bytes_read"] == full["bytes_read"]

        change(server, "--expert-cache=100%")
        warm(server)
        assert server.store()["experts_resident"] > 2 * small["expert_slots"]
        assert server.pid("loader") == loader


def test_an_edited_file_and_template_are_applied_by_a_swap(tiny_model, tmp_path):
    file, template = tmp_path / "larder.yaml", tmp_path / "chat.jinja"
    template.write_text(f"one {TURNS}")
    lines = f"chat-template: {template}\n"
    file.write_text(lines + "context: 128\napi-key: old\nthreads: 2\n")
    with serve(tiny_model, "--config", file, "--threads", "1") as server:
        server.key = "old"
        change(server, "--context=200")
        loader = server.pid("loader")
        template.write_text(f"two {TURNS}")
        file.write_text(lines + "context: 256\napi-key: new\nthreads: 3\ndense-type: q8_0\n")
        notes = change(server).stderr
        assert "`threads` has changed" in notes and "`dense-type` has changed" in notes
        with server.open("/status") as refused:
            assert refused.status == 401
        server.key = "new"
        template.unlink()
        for _ in range(2):
            compute = server.call("/status")["services"]["compute"]
            assert (compute["context"], compute["threads"]) == (256, 1)
            assert server.call("/apply-template", HELLO)["prompt"] == "two Hello"
            replace(server, "gateway")

        compute = server.pid("compute")
        template.write_text("{% broken")
        assert "cannot swap gateway" in change(server, "--api-key=third", status=1).stderr
        template.write_text(f"three {TURNS}")
        change(server, "--api-key=third", "--api-key=fourth")
        server.key = "fourth"
        assert server.call("/apply-template", HELLO)["prompt"] == "three Hello"
        assert (server.pid("compute"), server.pid("loader")) == (compute, loader)
        file.write_text("context: many\n")
        assert f"{file}:1" in change(server, status=2).stderr
