"""Reads a streamed answer, however it ends."""

import http.client
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum

from tests.e2e.support import PATIENCE_S, Json, Server

# Log-probabilities are compared too: damaged state changes their bits long before it changes a
# token.
EXACT = {"ignore_eos": True, "return_token_ids": True, "logprobs": 0, "stream": True}


class Ending(Enum):
    WHOLE = "whole"
    ABANDONED = "abandoned by its reader"
    CUT = "cut off"
    REFUSED = "refused with 503"
    FAILED = "failed"
    HUNG = "hung"


@dataclass
class Answer:
    request: Json
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    cached_tokens: int = 0
    ending: Ending = Ending.CUT
    error: str = ""
    suspect: int = 0  # its first tokens, which may have come before damage was found

    def without_suspects(self) -> "Answer":
        """The rest, as the answer to a prompt that ends with those."""
        count, request = self.suspect, self.request
        prompt, most = request["prompt"] + self.tokens[:count], request["max_tokens"] - count
        request = request | {"prompt": prompt, "max_tokens": most}
        return Answer(request, self.tokens[count:], self.logprobs[count:], ending=self.ending)

    def agrees_with(self, whole: "Answer") -> bool:
        """As far as it goes, which for a whole answer must be all the way."""
        count = len(whole.tokens) if self.ending is Ending.WHOLE else len(self.tokens)
        return (self.tokens, self.logprobs) == (whole.tokens[:count], whole.logprobs[:count])


def ask(server: Server, request: Json, go_on: Callable[[Answer], bool] = lambda _: True) -> Answer:
    """`go_on` is called after each token."""
    answer = Answer(request)
    try:
        with server.open("/v1/completions", request | EXACT) as reply:
            if reply.status == 200:
                read_events(reply, answer, go_on)
            else:
                answer.error = json.load(reply)["error"]["message"]
                answer.ending = Ending.REFUSED if reply.status == 503 else Ending.FAILED
    except TimeoutError:
        answer.ending = Ending.HUNG
    except (OSError, http.client.HTTPException) as error:
        answer.error = repr(error)
    return answer


def read_events(
    reply: http.client.HTTPResponse, answer: Answer, go_on: Callable[[Answer], bool]
) -> None:
    heard = time.monotonic()
    for line in reply:
        if line == b"data: [DONE]\n":
            answer.ending = Ending.WHOLE
        elif line.startswith(b"data: ") and line.endswith(b"\n"):
            heard = time.monotonic()
            event = json.loads(line.removeprefix(b"data: "))
            if "error" in event:
                answer.ending, answer.error = Ending.FAILED, event["error"]["message"]
                return
            choice = event["choices"][0]
            answer.tokens += choice.get("token_ids") or []
            answer.logprobs += (choice.get("logprobs") or {}).get("token_logprobs", [])
            answer.cached_tokens = event.get("timings", {}).get("cache_n", 0)
            if choice.get("token_ids") and not go_on(answer):
                answer.ending = Ending.ABANDONED
                return
        elif time.monotonic() > heard + PATIENCE_S:  # comments keep the socket from timing out
            raise TimeoutError
