"""What `run` and `chat` send for an image or a sound, and what a session keeps of them."""

import base64
import json
import os
import queue
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.e2e.support import LARDER, PATIENCE_S, larder, serve
from tests.e2e.test_cli import NEXT_PROMPT, on_terminal
from tests.fixtures.media import TALL, picture, user_message

# The clients look only at how a file begins.
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
JPEG = b"\xff\xd8\xff\xe1" + bytes(range(255))
WAV = b"RIFF\0\0\0\0WAVEfmt "
DAMAGED = PNG[:8]
ANSWERED = "1 token" + NEXT_PROMPT


def image(data, kind):
    url = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def sound(data, kind):
    return {
        "type": "input_audio",
        "input_audio": {"format": kind, "data": base64.b64encode(data).decode()},
    }


def text(words):
    return {"type": "text", "text": words}


class Recorder(BaseHTTPRequestHandler):
    """Keeps the contents of each request's messages, and answers "Yes." unless one is damaged."""

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        status = {"model": "m", "services": {"gateway": {}}, "modalities": self.server.modalities}
        self.reply(200, json.dumps(status))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.asked.put([message["content"] for message in json.loads(body)["messages"]])
        if "Wait" in body:
            self.rfile.read(1)  # until the client leaves
        elif json.dumps(image(DAMAGED, "png")["image_url"]["url"]) in body:
            self.reply(400, '{"error": {"message": "the image is damaged"}}')
        else:
            chunk = {"choices": [{"delta": {"content": "Yes."}}], "timings": {"predicted_n": 1}}
            self.reply(200, f"data: {json.dumps(chunk)}\n\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway():
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.asked, server.flag = queue.Queue(), f"--url=http://127.0.0.1:{server.server_port}"
        server.modalities = {"vision": True, "audio": True}
        server.next = lambda: server.asked.get(timeout=PATIENCE_S)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
        assert server.asked.empty()


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """In the working folder, which is the home too."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    contents = {"a.png": PNG, "b.png": JPEG, "it's (é) 1.png": PNG, "c.wav": WAV}
    for name, data in (contents | {"bad.png": DAMAGED, "empty.png": b"", "t.png": b"a"}).items():
        Path(name).write_bytes(data)
    with open("huge.png", "wb") as huge:
        huge.truncate(64 * 2**20 + 1)
    os.mkfifo("pipe.png")


def test_run_sends_images_then_sounds_then_text(gateway):
    flags = ["--audio", "c.wav", "--image", "a.png", "--image=~/b.png"]
    result = larder("run", gateway.flag, *flags, "-p", "Why?", stdin="piped")
    assert (result.returncode, result.stdout) == (0, "Yes.\n"), result.stderr
    parts = [image(PNG, "png"), image(JPEG, "jpeg"), sound(WAV, "wav"), text("piped\n\nWhy?")]
    assert gateway.next() == [parts]


@pytest.mark.parametrize(
    ("flag", "data", "part"),
    [
        ("--image", b"RIFF\0\0\0\0WEBPVP8 ", "webp"),
        ("--image", b"GIF89a", "gif"),
        ("--audio", b"fLaC\0", "flac"),
        ("--audio", b"OggS", "ogg"),
        ("--audio", b"ID3\4", "mp3"),
        ("--audio", b"\xff\xf3\x84", "mp3"),
    ],
)
def test_a_file_may_be_piped_and_needs_no_question(gateway, flag, data, part):
    subprocess.run(
        [LARDER, "run", gateway.flag, flag, "-"], input=data, check=True, timeout=PATIENCE_S
    )
    assert gateway.next() == [[(image if flag == "--image" else sound)(data, part)]]


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--image", "absent.png"], 1, "absent.png: No such file"),
        (["--image", "."], 1, "Is a directory"),
        (["--image", "empty.png"], 1, "empty.png is empty"),
        (["--image", "huge.png"], 1, "huge.png is larger than the limit of 64.0 MiB"),
        (["--image", "t.png"], 1, "t.png is not a JPEG, PNG, WebP or GIF image"),
        (["--audio", "t.png"], 1, "t.png is not a WAV, FLAC, MP3 or Ogg sound"),
        (["--image", "c.wav"], 1, "c.wav is a sound; use --audio"),
        (["--image", "https://example.invalid/a.png"], 1, "download the image first"),
        (["--image", ""], 2, "file name is empty"),
        (["--image", "a.png", "b.png"], 2, "write --image before 'b.png' too"),
    ],
)
def test_a_bad_file_is_refused_before_the_model_is_looked_for(flags, status, cause):
    result = larder("run", "absent.gguf", *flags, "Why?")
    assert result.returncode == status
    assert cause in result.stderr


@pytest.mark.parametrize(
    "typed",
    [
        "it's (é) 1.png",
        "~/it's (é) 1.png  ",
        '"~/it\'s (é) 1.png"',
        r"'HERE/it'\''s (é) 1.png' ",  # as GNOME's and KDE's terminals drop it
        r"HERE/it\'s\ \(é\)\ 1.png ",  # and macOS's
        "file://HERE/it's%20(%C3%A9)%201.png",
    ],
)
def test_a_path_may_be_typed_or_dropped(gateway, tmp_path, typed):
    lines = f"/image {typed.replace('HERE', str(tmp_path))}\n\nWhy?\n"
    result = larder("chat", gateway.flag, stdin=lines)
    assert result.returncode == 0, result.stderr
    assert gateway.next() == [[image(PNG, "png"), text("Why?")]]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("/image", "/image needs a file"),
        ("/image my cat.png", "my cat.png: No such file"),
        ("/image a.png What is it?", "the question goes on the next line"),
        ("/image pipe.png", "pipe.png is not a plain file"),
        ("/imgae a.png", "did you mean /image?"),
        ("/audio c.wav", "the model m takes no sounds"),
    ],
)
def test_a_script_ends_at_a_file_that_is_not_attached(gateway, typed, cause):
    gateway.modalities["audio"] = False
    result = larder("chat", gateway.flag, stdin=f"{typed}\nWhy?\n")
    assert result.returncode == 2
    assert cause in result.stderr


def test_files_go_with_one_message_and_clear_drops_them(gateway):
    lines = "/image b.png a.png\nOne\nTwo\n/audio c.wav\n/clear\nThree\n/image a.png\n"
    result = larder("chat", gateway.flag, "--audio", "c.wav", stdin=lines)
    first = [sound(WAV, "wav"), image(JPEG, "jpeg"), image(PNG, "png"), text("One")]
    assert [gateway.next() for _ in range(3)] == [[first], [first, "Yes.", "Two"], ["Three"]]
    assert "c.wav is no longer attached" in result.stderr
    assert "a.png was not sent" in result.stderr


def test_a_chat_outlasts_a_refusal_and_keeps_a_file_for_a_second_try(gateway):
    with on_terminal("chat", gateway.flag) as (terminal, _):

        def say(keys, answer):
            terminal.type(keys)
            terminal.expect(answer)

        terminal.expect("> $")
        say("/image absent.png\r", "No such file or directory" + NEXT_PROMPT)
        say("/image bad.png\r", r"next message: bad.png\)" + NEXT_PROMPT)
        say("One\r", r"is damaged\s+\(bad.png is no longer attached\)" + NEXT_PROMPT)
        assert gateway.next() == [[image(DAMAGED, "png"), text("One")]]

        say("/image b.png\r", r"b.png\)" + NEXT_PROMPT)
        say("\x03", r"b.png is no longer attached\)" + NEXT_PROMPT)
        say("Two\r", ANSWERED)
        assert gateway.next() == ["Two"]

        say("/image a.png\r", r"a.png\)" + NEXT_PROMPT)
        terminal.type("Wait\r")
        gateway.next()
        say("\x03", r"\(stopped\)\s+\(attached to the next message: a.png\)" + NEXT_PROMPT)
        say("\r", ANSWERED)
        assert gateway.next() == ["Two", "Yes.", [image(PNG, "png")]]


def test_a_session_has_version_2_only_while_it_holds_a_file(gateway):
    def saved(*flags, stdin=""):
        larder("chat", gateway.flag, "--session", "s.json", *flags, stdin=stdin)
        session = json.loads(Path("s.json").read_text())
        return session["version"], [message["content"] for message in session["messages"]]

    assert saved("-p", "One") == (1, ["One", "Yes."])
    assert saved("--image", "bad.png", "-p", "Refused") == (1, ["One", "Yes."])
    turns = ["One", "Yes.", [image(PNG, "png"), sound(WAV, "wav"), text("Two")], "Yes."]
    assert saved("--image", "a.png", "--audio", "c.wav", "-p", "Two") == (2, turns)
    os.remove("a.png")
    assert saved(stdin="Three\n/clear\n") == (1, [])
    assert [gateway.next() for _ in range(4)][-1] == [*turns, "Three"]
    assert json.loads(Path("s.1.json").read_text())["version"] == 2


def test_a_session_with_another_kind_of_part_is_left_as_it_is(gateway):
    part = {"type": "image_url", "image_url": {"url": "a.png"}}
    session = json.dumps({"version": 2, "messages": [{"role": "user", "content": [part]}]})
    Path("s.json").write_text(session)
    result = larder("run", gateway.flag, "--session", "s.json", "-p", "Why?")
    assert "cannot resume s.json: an image is 'a.png', and not a data: URL" in result.stderr
    assert Path("s.json").read_text() == session


def test_the_real_gateway_gives_what_its_api_gives(tower):
    Path("a.png").write_bytes(picture(TALL))
    Path("b.png").write_bytes(picture(TALL)[:-200])
    with serve(tower("qwen3_5_moe"), "-n", "8", "--temperature", "0") as server:

        def answer(*items):
            reply = server.call("/v1/chat/completions", {"messages": [user_message(*items)]})
            return reply["choices"][0]["message"]["content"]

        seen = answer(picture(TALL), "Why?")
        assert seen != answer(picture(TALL, seed=1), "Why?")
        larder("chat", "--url", server.url, "--session", "s.json", stdin="/image a.png\nWhy?\n")
        assert json.loads(Path("s.json").read_text())["messages"][1]["content"] == seen

        for flags, cause in [
            (("--session", "s.json", "--image", "a.png", "--image", "b.png"), "b.png cannot be"),
            (("--audio", "c.wav"), "c.wav is a sound, which this model cannot take"),
        ]:
            result = larder("run", "--url", server.url, *flags)
            assert (result.returncode, result.stdout) == (1, "")
            assert cause in result.stderr
        recipe = larder("launch", "aider", "--print", "--url", server.url).stdout
        assert '"supports_vision":true' in recipe
