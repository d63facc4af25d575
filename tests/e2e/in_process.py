"""The engine and the loader in one process, for tests that need only a model's numbers."""

import json
import os
import select
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tests.e2e.support import BIN, PATIENCE_S, Json, private_instance

DRIVER = BIN.parent / "tests" / "engine_driver"


def scoring(prompt: list[int], new_tokens: int) -> Json:
    return {"prompt": prompt, "max_tokens": new_tokens, "echo": True}


@dataclass
class Engine:
    """tests/services/compute/driver/main.cc describes the commands and a request's fields."""

    process: subprocess.Popen[str]

    def call(self, command: str, argument: object = None, **more: object) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        print(json.dumps({command: argument} | more), file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], PATIENCE_S)[0], "the driver hangs"
        line = self.process.stdout.readline()
        assert line, f"the driver ended with status {self.process.wait()}"
        return json.loads(line)

    def generate(self, *requests: Json) -> list[Json]:
        """The answers to requests that arrive together. They are greedy by default."""
        answers: list[Json] = self.call("generate", requests)["answers"]
        for answer in answers:  # as the gateway prints them: each float32's shortest decimal
            answer["logprobs"] = [float(str(np.float32(each))) for each in answer["logprobs"]]
        return answers

    def score(self, prompt: list[int], new_tokens: int) -> tuple[list[int], list[float]]:
        """As Server.score."""
        [answer] = self.generate(scoring(prompt, new_tokens))
        return answer["token_ids"], answer["logprobs"]


@contextmanager
def load(model: str | Path, *flags: str | Path) -> Iterator[Engine]:
    """`flags` are those of `larder serve`."""
    command = [DRIVER, model, "--instance", private_instance(), *flags]
    with (
        tempfile.TemporaryDirectory() as runtime,
        subprocess.Popen(
            command,
            env={**os.environ, "XDG_RUNTIME_DIR": runtime},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        try:
            yield Engine(process)
            process.communicate(timeout=PATIENCE_S)
            assert process.returncode == 0
        finally:
            process.kill()
