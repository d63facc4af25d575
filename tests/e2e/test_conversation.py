"""What `run` and `chat` send for what is piped or typed, and what a session keeps."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.e2e.support import LARDER, PATIENCE_S, larder, wait_until


class Recorder(BaseHTTPRequestHandler):
    """Answers every chat with "Yes.", and keeps its messages."""

    def reply(self, text):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.reply('{"services": {"gateway": {}}}')

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append(request["messages"][-1]["content"])
        chunk = {"choices": [{"delta": {"content": "Yes."}}], "timings": {"predicted_n": 1}}
        silence = 2 * ": keep-alive\n\n" if self.server.asked[-1] in ("Busy?", "Long?") else ""
        if self.server.asked[-1] == "Long?":
            begun = {"choices": [], "prompt_progress": {"processed": 0, "total": 9}}
            silence = f"data: {json.dumps(begun)}\n\n{silence}"
        self.reply(f"{silence}data: {json.dumps(chunk)}\n\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway():
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.asked, server.flag = [], f"--url=http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def shell(script, gateway):
    """`$ask` in the script is a `larder run` with a question."""
    return subprocess.run(
        ["sh", "-c", script.replace("$ask", '"$0" run "$1" -p Why?'), LARDER, gateway.flag],
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )


@pytest.mark.parametrize(
    ("script", "prompt"),
    [
        (r"printf '  a\n\nb\n' | $ask", "  a\n\nb\n\nWhy?"),
        (r"printf '\357\273\277  a\r\n\r\nb\r\n' | $ask", "  a\n\nb\n\nWhy?"),
        (r"printf 'caf\351' | $ask 2>&1 | grep -q 'not UTF-8'", "caf\ufffd\n\nWhy?"),
        ("echo | $ask", "Why?"),
        ("$ask </dev/null", "Why?"),
        ("$ask 0>/dev/null", "Why?"),  # as nohup leaves it
        ("$ask <&-", "Why?"),
    ],
)
def test_piped_text_comes_before_the_question(gateway, script, prompt):
    result = shell(script, gateway)
    assert (result.returncode, gateway.asked) == (0, [prompt]), result.stderr
    assert "cut" not in result.stderr


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("$ask </dev/zero", "is binary"),
        (r"printf '\377\376a\000' | $ask", "is UTF-16"),
        ("yes | $ask", "limit of 8.0 MiB"),
        ("$ask </", "Is a directory"),
    ],
)
def test_input_that_is_no_prompt_is_refused(gateway, script, cause):
    result = shell(script, gateway)
    assert (result.returncode, gateway.asked) == (1, [])
    assert cause in result.stderr


def test_silent_input_is_awaited_unless_nobody_is_seen_to_write_it(gateway):
    """The three run together, since each is silent for seconds."""
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    ask = [LARDER, "run", gateway.flag, "-p"]
    with (
        subprocess.Popen([*ask, "Inherited?"], **pipes) as inherited,
        subprocess.Popen([*ask, "Named?", "-"], **pipes) as named,
        subprocess.Popen(["sh", "-c", 'cat | "$@"', "sh", *ask, "Slow?"], **pipes) as slow,
    ):
        assert inherited.wait(PATIENCE_S) == 0
        assert b"standard input is left out" in inherited.stderr.read()
        for process in (named, slow):
            assert b"waiting for the end" in process.stderr.readline()
            process.communicate(b"late", PATIENCE_S)
    assert gateway.asked == ["Inherited?", "late\n\nNamed?", "late\n\nSlow?"]


@pytest.mark.parametrize(
    ("typed", "asked"),
    [
        ("/help\n/?\na\n /Bye \nb\n", ["a"]),
        ("/exit\na\n", []),
        ("a\\\r\n  b\r\nc\\", ["a\n  b", "c"]),
        ('"""\n  a\\\n\n/bye\n"""\n"""b\nc"""\n"""open', ["  a\\\n\n/bye", "b\nc", "open"]),
        ('"""/help"""\n"""Doc.""" is one\n', ["/help", '"""Doc.""" is one']),
        ("/etc/hosts is?\n/* a */\n", ["/etc/hosts is?", "/* a */"]),
    ],
)
def test_a_chat_tells_commands_from_messages(gateway, typed, asked):
    result = larder("chat", gateway.flag, stdin=typed)
    assert (result.returncode, gateway.asked) == (0, asked), result.stderr
    assert ("Alt-Enter" in result.stderr) == typed.startswith("/help")


@pytest.mark.parametrize(
    ("typed", "answer"),
    [("/save a", "--session FILE"), ("/frobnicate", "/help lists"), ("/clear up", "nothing after")],
)
def test_a_wrong_command_never_reaches_the_model(gateway, typed, answer):
    result = larder("chat", gateway.flag, stdin=f"{typed}\nnext\n")
    assert (result.returncode, gateway.asked) == (2, [])
    assert answer in result.stderr


def contents(session):
    return [message["content"] for message in json.loads(session.read_text())["messages"]]


def test_a_request_that_waits_says_so_once(gateway):
    for question, notes in [("Busy?", 1), ("Free?", 0), ("Long?", 0)]:
        assert larder("run", gateway.flag, "-p", question).stderr.count("Waiting") == notes


def test_only_a_dash_by_itself_is_standard_input(gateway):
    for words in (["5 -"], ["5", "-", "3"], ["5", "-"]):
        assert larder("run", gateway.flag, "", *words).returncode == 0
    assert gateway.asked == ["5 -", "5 - 3", "5"]


def test_a_chat_says_that_piped_lines_are_turns_of_their_own(gateway):
    for flags, notes in [(["-p", "Why?"], 1), ([], 0)]:
        assert (
            larder("chat", gateway.flag, *flags, stdin="a\nb\n").stderr.count("larder run") == notes
        )
    assert gateway.asked == ["Why?", "a", "b", "a", "b"]


def test_a_session_has_one_user_at_a_time(gateway, tmp_path):
    session, link = tmp_path / "chat.json", tmp_path / "link.json"
    link.symlink_to(session)
    command = [LARDER, "chat", gateway.flag, "--session", session, "-p", "One"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as first:
        wait_until(lambda: session.exists() and contents(session), "the first turn")
        second = larder("run", gateway.flag, "--session", link, "-p", "Two")
        assert second.returncode == 1
        assert "another chat is using" in second.stderr
        first.kill()
    assert larder("run", gateway.flag, "--session", link, "-p", "Three").returncode == 0
    assert contents(session) == ["One", "Yes.", "Three", "Yes."]
    assert sorted(os.listdir(tmp_path)) == ["chat.json", "link.json"]


def test_clear_keeps_each_conversation_of_a_session(gateway, tmp_path):
    (tmp_path / "chat.1.json").write_text("mine")
    flags = (gateway.flag, "--session", tmp_path / "chat.json", "--system-prompt", "S")
    result = larder("chat", *flags, stdin="One\n/clear\n/clear\nTwo\n/clear\nThree\n")
    assert f"the old one is in {tmp_path}/chat.2.json" in result.stderr
    assert (tmp_path / "chat.1.json").read_text() == "mine"
    for name, asked in {"chat.2.json": "One", "chat.3.json": "Two", "chat.json": "Three"}.items():
        assert contents(tmp_path / name) == ["S", asked, "Yes."]
    assert len(os.listdir(tmp_path)) == 4
