"""Clients that hold conversations without a pause, and keep every answer."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tests.e2e.support import Json, Server, wait_until
from tests.proof.answers import Answer, Ending, ask

CLIENTS = 4
CONTEXT = 192  # small, so that conversations are evicted all the time
TOKENS = range(4, 500)  # in every test model's vocabulary
LONGEST_ANSWER = 40
LONGEST_TURN = 24


class Window:
    """A recurring span of time, and whether something else overlapped it."""

    def __init__(self) -> None:
        self.opened = 0
        self.closed = 0

    @contextmanager
    def open(self) -> Iterator[None]:
        self.opened += 1
        yield
        self.closed += 1

    def is_open(self) -> bool:
        return self.opened > self.closed

    def was_open_since(self, closed: int) -> bool:
        return self.opened > closed


class Load:
    def __init__(self, server: Server, seed: int) -> None:
        self.server = server
        self.answers: list[Answer] = []
        self.problems: list[str] = []
        self.gateway_dying = Window()  # excuses a cut connection
        self.gateway_starting = Window()  # excuses a 503
        self.storage_failing = Window()  # excuses a failure that names a file
        self.weights_damaged = Window()  # excuses wrong tokens, and numbers that overflow
        draw = random.Random(seed)
        self._prefixes = [draw.choices(TOKENS, k=length) for length in (5, 16, 41, 70)]
        self._dice = [random.Random(draw.random()) for _ in range(CLIENTS)]
        self._tokens = [0] * CLIENTS
        self._stop = threading.Event()

    @contextmanager
    def running(self) -> Iterator[None]:
        """On leaving, each client reads its present answer to the end."""
        self._stop.clear()
        threads = [
            threading.Thread(target=self._client, args=[number], daemon=True)
            for number in range(CLIENTS)
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stop.set()
        for thread in threads:
            thread.join()

    def tokens_read(self) -> list[int]:
        return list(self._tokens)

    def wait_for_tokens(self, since: list[int]) -> None:
        """Until every client has had two more, of which the first may have been on its way."""
        wait_until(
            lambda: (
                self.problems
                or all(now >= then + 2 for now, then in zip(self._tokens, since, strict=True))
            ),
            "every stream to go on",
        )

    def _client(self, number: int) -> None:
        try:
            while not self._stop.is_set():
                self._converse(number)
        except Exception as error:
            self.problems.append(f"client {number} broke: {error!r}")

    def _converse(self, number: int) -> None:
        draw = self._dice[number]
        history = list(draw.choice(self._prefixes))
        while len(history) + LONGEST_TURN + LONGEST_ANSWER < CONTEXT and not self._stop.is_set():
            # An empty turn continues an answer, or repeats a prompt that another client has.
            history += draw.choices(TOKENS, k=draw.randrange(LONGEST_TURN))
            request: Json = {
                "prompt": list(history),
                "max_tokens": draw.randint(1, LONGEST_ANSWER),
                "temperature": draw.choice([0, 1]),
                "repetition_penalty": draw.choice([1, 1.3]),
                "seed": draw.getrandbits(32),
            }
            history += self._ask(number, request, draw.randint(1, 5 * LONGEST_ANSWER))

    def _ask(self, number: int, request: Json, leave_after: int) -> list[int]:
        def go_on(answer: Answer) -> bool:
            self._tokens[number] += 1
            if self.weights_damaged.is_open():
                answer.suspect = len(answer.tokens)
            return len(answer.tokens) < leave_after

        excuses = {Ending.CUT: self.gateway_dying, Ending.REFUSED: self.gateway_starting}
        before = {ending: window.closed for ending, window in excuses.items()}
        failing, damaged = self.storage_failing.closed, self.weights_damaged.closed
        answer = ask(self.server, request, go_on)
        self.answers.append(answer)
        ending = answer.ending
        may_fail = self.weights_damaged.was_open_since(damaged) or (
            self.storage_failing.was_open_since(failing) and "cannot read " in answer.error
        )
        if (ending in excuses and excuses[ending].was_open_since(before[ending])) or (
            ending is Ending.FAILED and may_fail
        ):
            time.sleep(0.02)
        elif ending not in (Ending.WHOLE, Ending.ABANDONED):
            self.problems.append(f"a stream was lost: {answer}")
            self._stop.set()
        return answer.tokens
