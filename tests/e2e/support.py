"""Starts the real programs and talks to them as a client would."""

import http.client
import json
import os
import secrets
import select
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / os.environ.get("LARDER_BUILD", "build") / "bin"
LARDER = BIN / "larder"
PATIENCE_S = 120  # only ever reached by a failing test
GREEDY = {"temperature": 0, "ignore_eos": True, "return_token_ids": True}

Json = dict[str, Any]


def larder(
    *arguments: str | Path, env: Mapping[str, str] | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    """Runs the CLI to its end. `env` is added to the environment."""
    return subprocess.run(
        [LARDER, *arguments],
        env={**os.environ, **(env or {})},
        input=stdin,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
    )


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


def private_instance() -> str:
    return f"test-{secrets.token_hex(6)}"


@dataclass
class Server:
    process: subprocess.Popen[str]
    instance: str
    port: int
    key: str = ""

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def open(
        self, path: str, body: Json | bytes | None = None, **headers: str
    ) -> http.client.HTTPResponse:
        """GET, or POST if there is a body. Closing the reply closes the connection."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        usual = {"Content-Type": "application/json", "Connection": "close"}
        headers = usual | ({"x-api-key": self.key} if self.key else {}) | headers
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection.getresponse()

    def call(self, path: str, body: Json | None = None, **headers: str) -> Json:
        with self.open(path, body, **headers) as reply:
            text = reply.read().decode()
        assert reply.status == 200, f"{path} gave {reply.status}: {text[:300]}"
        result: Json = json.loads(text)
        return result

    def stream(self, path: str, body: Json) -> Iterator[Json]:
        with self.open(path, body | {"stream": True}) as reply:
            assert reply.status == 200, f"{path} gave {reply.status}: {reply.read()[:300]!r}"
            for line in reply:
                if line.startswith(b"data: {"):
                    yield json.loads(line.removeprefix(b"data: "))

    def score(self, prompt: list[int], new_tokens: int) -> tuple[list[int], list[float]]:
        """The greedy continuation, and the log-probability of every token after the first."""
        request = GREEDY | {"prompt": prompt, "max_tokens": new_tokens, "echo": True, "logprobs": 1}
        choice = self.call("/v1/completions", request)["choices"][0]
        ids = choice["token_ids"]
        return ids[len(ids) - new_tokens :], choice["logprobs"]["token_logprobs"][1:]

    def store(self) -> Json:
        store: Json = self.call("/status")["store"]
        return store

    def pid(self, service: str) -> int | None:
        """None while the service is down."""
        return (self.call("/status")["services"][service] or {}).get("pid")


@contextmanager
def serve(
    model: str | Path,
    *flags: str | Path,
    env: Mapping[str, str] | None = None,
    instance: str | None = None,
    program: Path = LARDER,
    verb: str = "serve",
    within: Sequence[str] = (),
    log: int | None = None,
) -> Iterator[Server]:
    """A ready `larder serve`, on a free port and under a name of its own.

    `within` is a command that becomes it, such as `ip netns exec NAME`. `log` is a descriptor to
    be its standard error.
    """
    instance = instance or private_instance()
    command = [*within, program, verb, model, "--port", "0", "--instance", instance, *flags]
    with subprocess.Popen(
        command, env={**os.environ, **(env or {})}, stdout=subprocess.PIPE, stderr=log, text=True
    ) as process:
        try:
            assert process.stdout
            assert select.select([process.stdout], [], [], PATIENCE_S)[0], "the server hangs"
            address = process.stdout.readline()
            assert address, f"the server ended with status {process.wait()}"
            yield Server(process, instance, int(address.rpartition(":")[2]))
        finally:
            process.terminate()
            process.wait(PATIENCE_S)
