"""The real gateway, with a compute service that says what it is told, over the real wire."""

import itertools
import os
import queue
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import zmq

from tests.e2e.support import BIN, PATIENCE_S, Server, wait_until
from tests.e2e.wire import frame, parse

STOP, LENGTH, REFUSED, FAILED = range(4)


@dataclass
class Scripted:
    server: Server
    answers: queue.Queue[tuple[Sequence[int], int]] = field(default_factory=queue.Queue)
    prompts: list[list[int]] = field(default_factory=list)
    request: Any = None  # the last Generate message
    wanted: list[int] = field(default_factory=list)  # spans to ask for in turn, before answering
    inputs: list[bytes] = field(default_factory=list)  # of those, in the last request

    def ids(self, text: str) -> list[int]:
        ids: list[int] = self.server.call("/tokenize", {"content": text})["tokens"]
        return ids

    def say(self, text: str | Sequence[int], finish: int = STOP) -> None:
        """For the next request."""
        self.answers.put((self.ids(text) if isinstance(text, str) else text, finish))

    def last_prompt(self) -> str:
        text: str = self.server.call("/detokenize", {"tokens": self.prompts[-1]})["content"]
        return text

    def reply(self, message: bytes) -> Iterator[bytes]:
        got = parse(message)
        if got.HasField("status_query"):
            sizes = {"threads": 1, "context": 1 << 16, "vocabulary": 1 << 16, "parallel": 4}
            yield frame(compute_status={"pid": 1} | sizes)
        if got.HasField("generate"):
            self.request, self.inputs = got.generate, []
            self.prompts.append(list(got.generate.tokens))
        elif got.HasField("span_input"):
            assert got.span_input.span == self.wanted.pop(0)
            self.inputs.append(got.span_input.bytes)
        else:
            return
        request = self.request
        if self.wanted:
            yield frame(ask_input={"id": request.id, "span": self.wanted[0]})
            return
        ids, finish = self.answers.get(timeout=PATIENCE_S)
        for position, token in zip(itertools.count(len(request.tokens)), ids):
            place = {"id": request.id, "position": position}
            yield frame(token=place | {"token": token, "logprob": -0.5, "rank": 1})
        error = b"the disk is on fire" if finish == FAILED else b""
        yield frame(finished={"id": request.id, "reason": finish, "error": error})


@contextmanager
def scripted(model: Path, template: str, *flags: str, key: str = "") -> Iterator[Scripted]:
    with tempfile.TemporaryDirectory() as runtime, zmq.Context() as context:
        Path(runtime, "chat.jinja").write_text(template, encoding="utf-8")
        command = [str(BIN / "larder-gateway"), str(model), "--port", "0", *flags]
        command += ["--chat-template", f"{runtime}/chat.jinja", "--log-level", "warning"]
        environment = os.environ | {"XDG_RUNTIME_DIR": runtime}
        url = Path(runtime, f"larder-{os.getuid()}-default/gateway.url")
        with subprocess.Popen(command, env=environment, text=True) as process:
            stop, socket = threading.Event(), context.socket(zmq.ROUTER)
            script = Scripted(Server(process, "default", 0, key))

            def play() -> None:
                while not stop.is_set():
                    if socket.poll(20):
                        peer, message = socket.recv_multipart()
                        for reply in script.reply(message):
                            socket.send_multipart([peer, reply])

            def has_url() -> bool:
                assert process.poll() is None, "the gateway has ended"
                return url.exists() and url.stat().st_size > 0

            thread = threading.Thread(target=play)
            socket.sndhwm = 0
            try:
                wait_until(has_url, "the gateway")
                script.server.port = int(url.read_text().rpartition(":")[2])
                socket.bind(f"ipc://{url.parent}/compute.sock")
                thread.start()
                wait_until(lambda: script.server.pid("compute"), "the link")
                yield script
            finally:
                stop.set()
                if thread.is_alive():
                    thread.join()
                socket.close(linger=0)
                process.terminate()
