"""Larder's three real services, with a script between the gateway and compute to play the model.

The script appends its answer to each request, as the gateway does when it resumes one. So compute
checks that answer against the request's grammar, computes it, caches it, and counts the tokens that
it reused, all as if it had drawn the answer itself.
"""

import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import zmq
from tokenizers import Tokenizer

from tests.clients.model import CONTEXT, Format, Turn, write_model
from tests.e2e.scripted import FAILED, LENGTH, STOP
from tests.e2e.support import BIN, Server, serve, wait_until
from tests.e2e.wire import frame, parse

KEY = "open-sesame"

# Gives the model's turn for a prompt, or None to let the random weights answer.
Script = Callable[[str], Turn | None]


@dataclass
class Request:
    prompt: str
    tokens: list[int]
    stop_token: int
    answer: list[int] | None = None
    reused: int | None = None
    outcome: str = "open"  # then "answered", "cancelled" or an error


@dataclass
class Stage:
    server: Server
    runtime: Path  # XDG_RUNTIME_DIR, where `larder` finds the instance
    tokenizer: Tokenizer
    format: Format
    script: Script = lambda prompt: None
    first_prefill_s: float = 0  # requests that come meanwhile wait behind it
    requests: dict[int, Request] = field(default_factory=dict)

    def text(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=False))

    def play(self, *turns: Turn) -> None:
        remaining = list(turns)
        self.script = lambda prompt: remaining.pop(0)

    def add_answer(self, message: bytes) -> bytes:
        whole = parse(message)
        sent, tokens = whole.generate, list(whole.generate.tokens)
        stop = sent.stop_tokens[0] if sent.stop_tokens else 0
        request = self.requests[sent.id] = Request(self.text(tokens), tokens, stop)
        turn = self.script(request.prompt)
        if turn is None:
            return message
        assert sent.stop_tokens and sent.prompt_length == len(tokens)
        request.answer = self.tokenizer.encode(self.format.write(turn, request.prompt)).ids
        # One token is left to draw, since compute does no work for an answer that is complete.
        sent.tokens.extend(request.answer[:-1])
        sent.max_tokens = len(request.answer)
        return bytes(whole.SerializeToString())

    def to_gateway(self, message: bytes) -> Iterator[bytes]:
        whole = parse(message)
        kind = whole.WhichOneof("body")
        if kind not in ("progress", "token", "finished"):
            yield message
            return
        body = getattr(whole, kind)
        request = self.requests[body.id]
        if kind == "progress" and request.reused is None:
            request.reused = body.committed
        if kind == "finished" and request.outcome == "open":
            request.outcome = "answered" if body.reason in (STOP, LENGTH) else body.error.decode()
        if request.answer is None or kind == "progress":
            yield message
        elif kind == "finished" and request.outcome == "answered":
            answer = [*request.answer, request.stop_token]
            for position, token in enumerate(answer, len(request.tokens)):
                yield frame(token={"id": body.id, "position": position, "token": token, "rank": 1})
            yield frame(finished={"id": body.id, "reason": STOP})
        elif kind == "finished":
            yield message

    def relay(
        self, front: "zmq.Socket[bytes]", back: "zmq.Socket[bytes]", stop: threading.Event
    ) -> None:
        poller = zmq.Poller()
        poller.register(front, zmq.POLLIN)
        poller.register(back, zmq.POLLIN)
        gateway, due = b"", 0.0
        held: list[bytes] = []
        while not stop.is_set():
            while held and time.monotonic() >= due:
                back.send(held.pop(0))
            ready = dict(poller.poll(200))
            if back in ready:
                for reply in self.to_gateway(back.recv()):
                    front.send_multipart([gateway, reply])
            if front not in ready:
                continue
            gateway, message = front.recv_multipart()
            got = parse(message)
            if got.HasField("cancel") and self.requests[got.cancel.id].outcome == "open":
                self.requests[got.cancel.id].outcome = "cancelled"
            if not got.HasField("generate"):
                back.send(message)
                continue
            try:
                message = self.add_answer(message)
            except Exception as fault:  # the client must end, for the test to show this
                error = f"the script failed: {fault!r}".encode()
                self.requests[got.generate.id].outcome = error.decode()
                reply = frame(finished={"id": got.generate.id, "reason": FAILED, "error": error})
                front.send_multipart([gateway, reply])
                continue
            due = due or time.monotonic() + self.first_prefill_s
            held.append(message)


@contextmanager
def staged(template: str) -> Iterator[Stage]:
    """The gateway of the instance "default", which reaches compute through the script."""
    with tempfile.TemporaryDirectory() as temporary, zmq.Context() as context:
        runtime = Path(temporary)
        model, environment = runtime / "tiny", {"XDG_RUNTIME_DIR": temporary}
        tokenizer = write_model(model, template)
        flags = ["--context", str(CONTEXT), "--log-level", "warning"]
        command = [str(BIN / "larder-gateway"), str(model), "--port", "0", "--api-key", KEY, *flags]
        with (
            serve(model, *flags, "--threads", "1", env=environment) as real,
            subprocess.Popen(command, env=environment, text=True) as gateway,
            context.socket(zmq.ROUTER) as front,
            context.socket(zmq.DEALER) as back,
        ):
            stage = Stage(Server(gateway, "default", 0), runtime, tokenizer, Format(template))
            stop = threading.Event()
            thread = threading.Thread(target=stage.relay, args=(front, back, stop))
            try:
                wait_until(lambda: any(runtime.glob("*-default/gateway.url")), "the gateway")
                (ours,), (theirs,) = runtime.glob("*-default"), runtime.glob(f"*-{real.instance}")
                wait_until((ours / "gateway.url").read_text, "its address")
                stage.server.port = int((ours / "gateway.url").read_text().rpartition(":")[2])
                (ours / "loader.sock").symlink_to(theirs / "loader.sock")
                front.sndhwm = front.linger = back.linger = 0
                front.bind(f"ipc://{ours}/compute.sock")
                back.connect(f"ipc://{theirs}/compute.sock")
                thread.start()
                headers = {"Authorization": f"Bearer {KEY}"}
                wait_until(
                    lambda: stage.server.call("/status", None, **headers)["ready"], "compute"
                )
                yield stage
            finally:
                stop.set()
                if thread.is_alive():
                    thread.join()
                gateway.terminate()
