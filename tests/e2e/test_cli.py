"""The verbs and the supervisor, over the real services."""

import json
import os
import pty
import re
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import termios
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.e2e.support import (
    BIN,
    LARDER,
    PATIENCE_S,
    ROOT,
    larder,
    private_instance,
    serve,
    wait_until,
)

SERVICES = ("loader", "compute", "gateway")
NEXT_PROMPT = r"\s+\x1b\[\?2004h> $"  # with bracketed paste on
STATISTICS = (
    r"\d+ tokens? · [\d.]+ tok/s(?: · \d+% of drafts accepted)? · \d+% cache hits · [\d.]+ [MG]iB"
)
ASK = ("-p", "Hello", "-n", "8", "--temperature", "0")


def segments():
    """Those that no process has mapped."""
    rows = [line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]]
    return {row[1] for row in rows if row[6] == "0"}


def processes(runtime):
    """Those that were started, however indirectly, with this runtime folder."""
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if b"XDG_RUNTIME_DIR=%b\0" % bytes(runtime) in environment.read_bytes():
                found.append(int(environment.parent.name))
    return found


@pytest.fixture(autouse=True)
def runtime(monkeypatch):
    """Every test here ends with no folder, process or segment left behind."""
    before = segments()
    with tempfile.TemporaryDirectory() as name:
        monkeypatch.setenv("XDG_RUNTIME_DIR", name)
        yield Path(name)
        assert processes(Path(name)) == []
        assert os.listdir(name) == []
    # Another worker's kept cache looks the same, for a while.
    wait_until(lambda: segments() <= before, "a leaked segment to go")


def with_stand_in(folder, service, script):
    """A copy of the CLI whose `service` is a shell script."""
    for other in set(SERVICES) - {service}:
        (folder / f"larder-{other}").symlink_to(BIN / f"larder-{other}")
    replace_program(folder / f"larder-{service}", script)
    return shutil.copy(LARDER, folder)


def replace_program(path, script):
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def test_every_verb_has_help_with_an_example_whose_flags_exist():
    overview = larder("--help").stdout
    assert larder("help").stdout == overview
    verbs = re.findall(r"^  ([a-z-]+)  ", overview, re.MULTILINE)
    pages = {verb: larder("help", verb).stdout for verb in verbs}
    assert pages["serve"] == larder("serve", "-h").stdout
    assert pages["serve"].index("--memory SIZE") < pages["serve"].index("--mirror PATH")
    for verb, page in [("VERB", overview), *pages.items()]:
        assert page.startswith(f"Usage: larder {verb} ")
        assert max(map(len, page.splitlines())) <= 80, verb
        examples = re.findall(r"^  (?:[a-z].* )?larder ([a-z-]+)(.*)", page, re.MULTILINE)
        assert verb == "VERB" or verb in dict(examples)
        for used, rest in examples:
            for flag in re.findall(r" (--?[a-z][a-z-]*)", rest):
                assert re.search(rf"^  (-\w, )?{flag}[ ,]", pages[used], re.MULTILINE), flag


def test_the_overview_names_the_default_model_and_the_dashboard():
    [model] = re.findall(r"^default_model=(.*)", (ROOT / "scripts/run").read_text(), re.MULTILINE)
    overview = larder("--help").stdout
    assert f"larder pull {model}\n" in overview
    assert "dashboard is at http://127.0.0.1:8080" in overview


def test_every_program_has_the_same_version():
    version = larder("--version").stdout.removeprefix("larder ")
    assert re.fullmatch(r"\d+\.\d+\.\d+ \((commit [0-9a-f]+(-dirty)?|unknown commit)\)\n", version)
    for name in (*SERVICES, "worker"):
        shown = subprocess.check_output([BIN / f"larder-{name}", "--version"], text=True)
        assert shown == f"larder-{name} {version}"


def test_drop_cache_says_what_it_freed(tiny_model):
    with serve(tiny_model, "--keep-cache") as server:
        pass
    mistyped = larder("drop-cache", "--instance", server.instance + "x")
    assert (mistyped.returncode, mistyped.stdout[:21]) == (0, "Found nothing to free")
    assert server.instance in mistyped.stderr
    freed = larder("drop-cache", "--instance", server.instance).stdout
    assert re.fullmatch(r"Freed [\d.]+ [KM]iB that instance 'test-\w+' had kept.\n", freed)
    assert "nothing" in larder("drop-cache", "--instance", server.instance).stdout


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 2, "no verb"),
        (["sreve"], 2, "did you mean 'serve'"),
        (["frobnicate"], 2, "'frobnicate'; `larder --help` lists"),
        (["help", "sreve"], 2, "did you mean 'serve'"),
        (["stop"], 2, "SIGTERM stops the server"),
        (["-m", "m.gguf"], 2, "larder serve FILE"),
        (["serve", "-hf", "org/repo"], 2, "the model is the first argument"),
        (["serve", "m", "-c", "4096"], 2, "Larder:    --context\n"),
        (["serve", "m", "-t", "2"], 2, "Larder:    --threads\n"),
        (["run", "m", "-ngl", "99"], 2, "Larder:    --gpu-memory\n"),
        (["serve", "m", "--chat-template", "chatml"], 2, "takes a Jinja file"),
        (["serve", "m", "--chat-template", "{{ messages[0].content }}"], 2, "takes a Jinja file"),
        (["run", "m", "--ngen", "9"], 2, "colibri:"),
        (["run", "Why is that?"], 2, "the first argument is the model"),
        (["run", "m", "-p", "Why", "not?"], 2, "in quotes"),
        (["worker"], 2, "needs a model"),
        (["serve", "m", "--models", "a,b"], 2, "one model or `models`"),
        (["serve", "--alias", "a"], 2, "`alias` is for one model"),
        (["serve", "--keep-cache"], 2, "--keep-cache is for one model"),
        (["serve", "--models", "models/absent.gguf"], 1, "models/absent.gguf: no such file"),
        (["serve", "m", "--treads", "2"], 2, "did you mean --threads"),
        (["serve", "m", "--host", "0.0.0.0"], 2, "LARDER_API_KEY"),
        (["serve", "models/absent.gguf"], 1, "models/absent.gguf: no such file"),
        (["run", "m"], 2, "needs a prompt"),
        (["run", "absent", "-p", "Hello"], 1, "absent: no such file"),
        (["run", "-p", "Hello"], 1, "'default' is not running"),
        (["status", "--instance", "other"], 1, "'other' is not running"),
        (["pull", "../x"], 2, "org/repo"),
        (["replay", "trace"], 2, "--expert-cache"),
        (["replay", "trace", "--expert-cache", "1G"], 2, "share"),
    ],
)
def test_a_mistake_is_named(arguments, status, cause):
    result = larder(*arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert cause in result.stderr


@pytest.mark.parametrize(("cache", "slots"), [("100%", 100), ("29%", 29), ("0.5%", 1), ("min", 1)])
def test_replay_counts_accesses_and_misses(tmp_path, cache, slots):
    trace = tmp_path / "trace.jsonl"
    trace.write_text('{"layers": 2, "experts": 50}\n' + "[[1], [1]]\n" * 3)
    result = larder("replay", trace, "--expert-cache", cache, "--json")
    misses = 6 if slots == 1 else 2
    assert json.loads(result.stdout) == {"slots": slots, "accesses": 6, "misses": misses}


def test_a_port_in_use_is_refused(tiny_model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = larder("serve", tiny_model, "--port", str(port))
    assert result.returncode == 1
    assert f"port {port} of 127.0.0.1 is in use" in result.stderr


def test_a_small_budget_is_refused_with_a_figure(tiny_model):
    result = larder("serve", tiny_model, "--port", "0", "--memory", "1M")
    assert result.returncode == 1
    assert re.search(r"\d\d+(\.\d)? ?M", result.stderr), result.stderr


def test_a_running_instance_is_refused_and_unharmed(tiny_model):
    with serve(tiny_model) as server:
        expected = server.score([5, 6, 7], 4)
        result = larder("serve", tiny_model, "--port", "0", "--instance", server.instance)
        assert result.returncode == 1
        assert "already running" in result.stderr
        assert server.score([5, 6, 7], 4) == expected
        assert larder("status", "--instance", server.instance).returncode == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_a_ready_server(tiny_model, number):
    if signal.getsignal(number) == signal.SIG_IGN and number == signal.SIGHUP:
        pytest.skip("the tests run under nohup, which the server honours")
    with serve(tiny_model) as server:
        server.process.send_signal(number)
        assert server.process.wait(PATIENCE_S) == 0


@pytest.mark.parametrize("verb", [("serve", "--port", "0"), ("chat",)])
def test_ctrl_c_at_any_moment_of_starting_leaves_nothing(tiny_model, runtime, verb):
    for delay_ms in (0, 5, 10, 20, 30, 45, 60, 90, 150, 300):
        with subprocess.Popen(
            [LARDER, *verb, tiny_model], stdin=subprocess.PIPE, start_new_session=True
        ) as process:
            time.sleep(delay_ms / 1000)
            os.killpg(process.pid, signal.SIGINT)
            assert process.wait(PATIENCE_S) in (0, -signal.SIGINT)
        assert (os.listdir(runtime), processes(runtime)) == ([], [])


def test_each_killed_service_is_restarted(tiny_model):
    with serve(tiny_model) as server:
        expected = server.score([5, 6, 7], 4)
        for service in SERVICES:
            killed = server.pid(service)
            assert os.getpgid(killed) != os.getpgid(server.process.pid)
            os.kill(killed, signal.SIGKILL)

            def replaced(service=service, killed=killed):
                with suppress(ConnectionError):
                    return server.pid(service) not in (None, killed)

            wait_until(replaced, f"a new {service}")
            wait_until(lambda: server.call("/status")["ready"], "readiness")
            assert server.score([5, 6, 7], 4) == expected


def test_a_service_that_cannot_start_stops_everything(tiny_model, tmp_path):
    program = with_stand_in(tmp_path, "compute", "exit 3")
    result = subprocess.run(
        [program, "serve", tiny_model, "--port", "0"], capture_output=True, timeout=PATIENCE_S
    )
    assert result.returncode == 1
    assert b"larder-compute exited with status 3 while starting" in result.stderr


def test_a_damaged_tokenizer_is_refused_before_the_loader_starts(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    (model / "tokenizer.json").write_text("{")
    program = with_stand_in(tmp_path, "loader", f'touch "{tmp_path}/started"')
    result = subprocess.run(
        [program, "serve", model, "--port", "0"], capture_output=True, timeout=PATIENCE_S
    )
    assert result.returncode == 1
    assert b"tokenizer.json" in result.stderr
    assert not (tmp_path / "started").exists()


def test_a_crash_loop_ends(tiny_model, tmp_path):
    program = with_stand_in(tmp_path, "compute", f'exec "{BIN}/larder-compute" "$@"')
    command = [program, "serve", tiny_model, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        replace_program(tmp_path / "larder-compute", "exit 3")
        status = json.loads(larder("status", "--json").stdout)
        os.kill(status["services"]["compute"]["pid"], signal.SIGKILL)
        assert b"giving up after 10 failed starts" in process.communicate(timeout=PATIENCE_S)[1]
    assert process.returncode == 1


def test_a_killed_supervisor_takes_its_services_and_can_be_succeeded(tiny_model, runtime):
    with serve(tiny_model) as server:
        server.process.kill()
        wait_until(lambda: not processes(runtime), "the services to die")
    status = ("status", "--instance", server.instance)
    wait_until(lambda: "not running" in larder(*status).stderr, "the loader's reads to drain")
    with serve(tiny_model, "--instance", server.instance, "--context", "64") as successor:
        assert successor.call("/status")["services"]["compute"]["context"] == 64
        assert len(successor.score([5, 6, 7], 4)[0]) == 4


def test_a_killed_client_takes_its_private_instance(tiny_model, runtime):
    command = [LARDER, "chat", tiny_model, *ASK]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(1)
        process.kill()
    wait_until(lambda: not processes(runtime), "the instance to stop")


def test_the_key_reaches_the_gateway_but_no_command_line(tiny_model, runtime):
    key = {"LARDER_API_KEY": private_instance()}
    with serve(tiny_model, env=key) as server:
        assert len(processes(runtime)) == 4
        for pid in processes(runtime):
            assert key["LARDER_API_KEY"] not in Path(f"/proc/{pid}/cmdline").read_text()
        assert "LARDER_API_KEY" in larder("run", "--url", server.url, *ASK).stderr
        assert larder("run", "--url", server.url, *ASK, env=key).returncode == 0


def test_status_shows_the_settings_of_a_file_and_flags(tiny_model, tmp_path):
    config = tmp_path / "larder.yaml"
    config.write_text("threads: 3\ncontext: 64\nisa: Reference\n")
    with serve(tiny_model, "--config", config, "--threads", "1") as server:
        status = json.loads(larder("status", "--instance", server.instance, "--json").stdout)
        assert status["services"] == server.call("/status")["services"]
        text = larder("status", "--url", server.url).stdout
        assert f"pid {server.pid('compute')} · reference · 1 threads · context 64" in text


def test_run_and_chat_print_what_the_api_gives(tiny_model):
    sampling = {"max_tokens": 12, "temperature": 0.9, "seed": 3}
    flags = ["-n", "12", "--temperature", "0.9", "--seed", "3", "--system-prompt", "Be brief."]
    messages, lines = [{"role": "system", "content": "Be brief."}], []
    with serve(tiny_model) as server:
        for question in ("Héllo", "Why?"):
            messages.append({"role": "user", "content": question})
            reply = server.call("/v1/chat/completions", sampling | {"messages": messages})
            answer = reply["choices"][0]["message"]["content"]
            messages.append({"role": "assistant", "content": answer})
            lines.append(re.sub("\r\n?", "\n", answer.removesuffix("\n") + "\n"))
        for target in ([tiny_model], ["--url", f"{server.url}/v1/"]):
            result = larder("run", *target, "-p", "Héllo", *flags)
            assert (result.returncode, result.stdout) == (0, lines[0])
            assert re.fullmatch(STATISTICS, result.stderr.splitlines()[-1])
        typed = "\ufeffHéllo\r\n\r\nWhy?"
        result = larder("chat", "--instance", server.instance, *flags, stdin=typed)
        assert (result.returncode, result.stdout) == (0, "".join(lines))
        result = larder("chat", "--url", server.url, *flags, stdin="Héllo\n/clear\nHéllo")
        assert result.stdout == 2 * lines[0]


def test_run_reports_a_refused_request(tiny_model):
    result = larder("run", tiny_model, "--context", "32", "-p", "word " * 100)
    assert (result.returncode, result.stdout) == (1, "")
    assert "32" in result.stderr


def test_an_answer_that_is_cut_says_by_what(tiny_model):
    with serve(tiny_model, "--context", "48", "-n", "3", "--temperature", "0") as server:
        for flags, cause in [
            ((), "the instance allows 3 tokens"),
            (("-n", "5"), "-n allows 5 tokens"),
            (("-n", "1k"), "the context of 48 tokens is full"),
        ]:
            result = larder("run", "--url", server.url, "-p", "Hello", *flags)
            assert result.returncode == 0
            assert f"(the answer was cut: {cause}" in result.stderr


def test_run_takes_the_question_after_the_model(tiny_model, tmp_path):
    session = tmp_path / "chat.json"
    result = larder("run", tiny_model, "Why", "not?", "-n1", "--session", session, stdin="a = 1\n")
    assert result.returncode == 0, result.stderr
    assert json.loads(session.read_text())["messages"][0]["content"] == "a = 1\n\nWhy not?"


class Terminal:
    def __init__(self, descriptor):
        self.descriptor = descriptor
        self.unread = b""

    def type(self, keys):
        # libedit shows its prompt before it takes over the terminal, which until then eats Ctrl-D.
        if keys != "\x03":
            wait_until(lambda: not termios.tcgetattr(self.descriptor)[3] & termios.ICANON, "keys")
        os.write(self.descriptor, keys.encode())

    def expect(self, pattern):
        """All that was shown up to the end of the match."""
        while not (match := re.search(pattern.encode(), self.unread)):
            assert select.select([self.descriptor], [], [], PATIENCE_S)[0], self.unread
            self.unread += os.read(self.descriptor, 4096)
        shown, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return shown


@contextmanager
def on_terminal(*arguments):
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", LARDER, *arguments]
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env) as process:
        try:
            yield Terminal(ours), process
        finally:
            process.terminate()
            process.wait(PATIENCE_S)
            os.close(ours)
            os.close(theirs)


def test_chat_on_a_terminal_edits_recalls_and_survives_ctrl_c(tiny_model, runtime):
    with on_terminal("chat", tiny_model, "-n", "8", "--temperature", "0") as (terminal, process):
        terminal.expect("> $")
        terminal.type("éllo\x01H\r")  # Ctrl-A goes to the start of the line
        terminal.expect(STATISTICS + NEXT_PROMPT)

        terminal.type("half a line")
        terminal.expect("half a line")
        terminal.type("\x03")
        terminal.expect(r"Ctrl-D leaves\)" + NEXT_PROMPT)

        # With compute frozen, the answer is sure to be under way when Ctrl-C comes.
        names = {Path(f"/proc/{pid}/comm").read_text().strip(): pid for pid in processes(runtime)}
        os.kill(names["larder-compute"], signal.SIGSTOP)
        terminal.type("\x1b[A\r")
        terminal.expect(r"Héllo\r\n")
        descriptors = Path(f"/proc/{process.pid}/fd")

        def is_connected():
            with suppress(OSError):
                return any("socket" in os.readlink(link) for link in descriptors.iterdir())

        wait_until(is_connected, "the request")
        terminal.type("\x03")
        terminal.expect(r"\(stopped\)" + NEXT_PROMPT)
        os.kill(names["larder-compute"], signal.SIGCONT)

        terminal.type("Again\r")
        assert b"restarting" not in terminal.expect(STATISTICS + NEXT_PROMPT)
        terminal.type("\x04")
        assert process.wait(PATIENCE_S) == 0


def test_run_without_a_question_is_a_chat_that_outlasts_a_wrong_command(tiny_model, tmp_path):
    session = tmp_path / "chat.json"
    with on_terminal("run", tiny_model, "-n", "2", "--session", session) as (terminal, process):
        terminal.expect("> $")
        terminal.type("/hlep\r")
        terminal.expect(r"did you mean /help\?" + NEXT_PROMPT)
        terminal.type("one\x1b\rtwo\\\r")  # Alt-Enter, and a backslash
        terminal.expect(r"\. $")
        terminal.type("three\r")
        terminal.expect(STATISTICS + NEXT_PROMPT)
        terminal.type("/bye\r")
        assert process.wait(PATIENCE_S) == 0
    asked, _ = json.loads(session.read_text())["messages"]
    assert asked["content"] == "one\ntwo\nthree"


def test_a_model_cannot_drive_the_terminal(tiny_model):
    with serve(tiny_model) as server:
        ask = ["run", "--url", server.url, "-p", "Hello", "-n", "200", "--temperature", "5"]
        seed = next(s for s in range(50) if "\a" in larder(*ask, "--seed", str(s)).stdout)
        with on_terminal(*ask, "--seed", str(seed)) as (terminal, _):
            shown = terminal.expect(STATISTICS).replace(b"\x1b[K", b"")  # the progress line's
        assert not re.search(rb"[\0-\x08\x0b\x0c\x0e-\x1f]", shown)
