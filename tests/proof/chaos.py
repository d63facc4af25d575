"""Disturbs an instance at random under load, and checks every stream and for leaks.

It kills, swaps and upgrades services, and changes settings. With its own tiny model it also flips
bits in the files and in RAM, and as root makes drives hang.

Four clients hold conversations with shared prefixes, greedy and sampled, through a 10% cache.
Afterwards an undisturbed server with a full cache must give the same tokens and log-probabilities.
The seed fixes the disturbances and their pauses; where in an answer each lands is left to chance.
"""

import argparse
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from http.client import HTTPException
from pathlib import Path

from tests.e2e.support import BIN, PATIENCE_S, Server, larder, serve, wait_until
from tests.e2e.upgrading import SUCCESSOR
from tests.fixtures import write_oracle
from tests.proof import inspection
from tests.proof.answers import Answer, Ending, ask
from tests.proof.damage import holds_weights
from tests.proof.inspection import SERVICES
from tests.proof.load import CLIENTS, CONTEXT, TOKENS, Load
from tests.proof.mishaps import Mishaps, two_copies

SIZES = ["--context", str(CONTEXT), "--parallel", str(CLIENTS), "--log-level", "error"]
ROUND = 50  # disturbances between audits
# The supervisor gives up on a service that keeps dying within a second of being ready.
QUICK_DEATHS = 3
SETTLED_S = 1.5
# None of them changes an answer.
CHANGES: dict[str, list[object]] = {
    "context": [CONTEXT, CONTEXT + 16],
    "parallel": [2, CLIENTS, 2 * CLIENTS],
    "threads": [1, 2],
    "expert-cache": ["min", "10%", "30%", "60%"],
    "prefill-chunk": [16, 32, 64],
}


class Chaos:
    def __init__(self, server: Server, seed: int) -> None:
        self.server = server
        self.load = Load(server, seed)
        self.beside_load: Callable[[], AbstractContextManager[object]] = nullcontext
        self.mishaps: Mishaps | None = None
        self.counts: Counter[str] = Counter()
        self.draw = random.Random(seed)
        self.quick_deaths: Counter[str] = Counter()
        self.ready_at = dict.fromkeys(SERVICES, time.monotonic())
        self.tokens_at_recovery = self.load.tokens_read()
        self.segments = self.find_segments()
        self.weight_segment = next(filter(holds_weights, self.segments))
        # Whatever a service opens at its first request or swap is no leak.
        ask(server, {"prompt": [5, 6], "max_tokens": 20})
        self.upgrade(BIN)
        self.counts.clear()
        self.wait_until_idle()
        self.descriptors = self.count_descriptors()

    def disturbances(self) -> int:
        return self.counts.total()

    def run_round(self, until: int, spared: str | None, most_pause_s: float = 0.1) -> None:
        """A service that is not spared takes its leaks with it."""
        targets = [service for service in SERVICES if service != spared]
        moves: list[Callable[[], None]] = [
            *3 * [lambda: self.kill(self.draw.sample(targets, 1))],
            lambda: self.kill(self.draw.sample(targets, 2)),
            lambda: self.kill(self.draw.sample(targets, 1), again_after=self.draw.random() / 30),
        ]
        if spared != "compute":
            moves += 2 * [self.swap] + [lambda: self.kill_during("swap", self.draw.choice(targets))]
        if spared is None:
            moves += 3 * [self.upgrade, self.change_a_setting]
            moves += 2 * [lambda: self.kill_during("upgrade", self.draw.choice(targets))]
        if self.mishaps:
            named = self.mishaps.moves(may_restart_compute=spared != "compute")
            moves += [partial(self.count, *mishap) for mishap in named.items()]
        with self.load.running(), self.beside_load():
            while self.disturbances() < until and not self.load.problems:
                # Compute's deaths count against a request only while it does not advance.
                self.load.wait_for_tokens(self.tokens_at_recovery)
                time.sleep(self.draw.random() * most_pause_s)
                self.draw.choice(moves)()
                self.tokens_at_recovery = self.load.tokens_read()
            self.load.wait_for_tokens(self.tokens_at_recovery)
        assert not self.load.problems, self.load.problems[0]
        self.audit()

    def kill(self, services: list[str], again_after: float | None = None) -> None:
        """The second kill is meant to fall into the successor's start."""
        self.let_settle(services)
        with ExitStack() as recovery:
            for service in services:
                self.strike(service, recovery)
            if again_after is not None:
                time.sleep(again_after)
                self.strike(services[0], recovery)
            self.wait_for_recovery(services)

    def count(self, name: str, move: Callable[[], None]) -> None:
        move()
        self.counts[name] += 1
        self.wait_for_recovery([])

    def command(self, verb: str, folder: Path | None = None) -> list[str]:
        """A swap stays in the running release, and an upgrade goes to the other."""
        program = Path(os.readlink(f"/proc/{self.server.pid('compute')}/exe"))
        other = folder or (SUCCESSOR if program.parent == BIN.resolve() else BIN)
        choice = f"--binary={program}" if verb == "swap" else f"--from={other}"
        return [verb, "--instance", self.server.instance, choice]

    def upgrade(self, folder: Path | None = None) -> None:
        result = larder(*self.command("upgrade", folder))
        assert result.returncode == 0, f"an upgrade failed: {result.stderr}"
        self.counts["upgrades"] += 1
        self.wait_for_recovery(list(SERVICES))

    def change_a_setting(self) -> None:
        name = self.draw.choice(list(CHANGES))
        flag = f"--{name}={self.draw.choice(CHANGES[name])}"
        result = larder("swap", "--instance", self.server.instance, flag)
        assert result.returncode == 0, f"{flag} failed: {result.stderr}"
        self.counts["changes of settings"] += 1
        self.wait_for_recovery(["compute"])

    def swap(self) -> None:
        old = self.server.pid("compute")
        result = larder(*self.command("swap"))
        assert result.returncode == 0, f"a swap failed: {result.stderr}"
        self.counts["swaps"] += 1
        self.wait_for_recovery(["compute"])
        assert self.server.pid("compute") != old, "a swap left the old compute serving"

    def kill_during(self, verb: str, service: str) -> None:
        """The victim may be the old process or the new. The command may fail, but not hang."""
        self.let_settle([service])
        with ThreadPoolExecutor(1) as pool, ExitStack() as recovery:
            swap = pool.submit(larder, *self.command(verb))
            time.sleep(self.draw.random() / (15 if verb == "swap" else 6))
            self.strike(service, recovery)
            result = swap.result()
            assert result.returncode == 0 or (result.returncode == 1 and result.stderr), result
            outcome = "beside a kill" if result.returncode == 0 else "cut short"
            self.counts[f"{verb}s {outcome}"] += 1
            self.wait_for_recovery([service, "compute"] if verb == "swap" else list(SERVICES))

    def strike(self, service: str, recovery: ExitStack) -> None:
        instance, choice = self.server.instance, self.draw.random()

        def kill_one() -> bool:
            pids = inspection.pids_of(instance, service)
            return bool(pids) and inspection.kill(instance, pids[int(choice * len(pids))])

        with ExitStack() as death:
            if service == "gateway":
                recovery.enter_context(self.load.gateway_starting.open())
                death.enter_context(self.load.gateway_dying.open())
            wait_until(kill_one, f"a {service} to kill")
        self.counts[f"{service} kills"] += 1
        self.quick_deaths[service] += 1

    def let_settle(self, services: list[str]) -> None:
        for service in services:
            left_s = self.ready_at[service] + SETTLED_S - time.monotonic()
            if left_s <= 0 or self.quick_deaths[service] >= QUICK_DEATHS:
                time.sleep(max(left_s, 0))
                self.quick_deaths[service] = 0

    def wait_for_recovery(self, restarted: list[str]) -> None:
        def recovered() -> bool:
            assert self.server.process.poll() is None, "the supervisor has ended"
            with suppress(OSError, HTTPException):
                status = self.server.call("/status")
                if status["ready"]:
                    reported = {entry["pid"] for entry in status["services"].values()}
                    live = inspection.processes(self.server.instance)
                    return reported | {self.server.process.pid} == set(live)
            return False

        wait_until(recovered, "one of each service, all ready")
        self.ready_at |= dict.fromkeys(restarted, time.monotonic())

    def wait_until_idle(self) -> None:
        def held() -> dict[str, int]:
            status = self.server.call("/status")
            counts = status["conversations"] | status["store"]
            names = ("running", "waiting", "pages_in_use", "pins")
            return {name: counts[name] for name in names if counts[name]}

        expect_none(held, "held while idle")

    def count_descriptors(self) -> dict[str, int]:
        """The least of a few looks, since a service opens some files for an instant."""
        least: dict[str, int] = {}
        for _ in range(10):
            time.sleep(0.03)
            for pid, name in inspection.processes(self.server.instance).items():
                count = len(inspection.descriptors(pid))
                least[name] = min(count, least.get(name, count))
        return least

    def find_segments(self) -> dict[int, int]:
        pids = inspection.processes(self.server.instance)
        return {id_: key for pid in pids for id_, key in inspection.mapped_segments(pid).items()}

    def audit(self) -> None:
        def leaks() -> dict[str, list[str]]:
            counts = self.count_descriptors()
            return {
                name: inspection.descriptors(pid)
                for pid, name in inspection.processes(self.server.instance).items()
                if counts[name] > self.descriptors[name]
            }

        # A cancelled stretch keeps its pages for a retry, until another begins.
        fresh = self.draw.choices(TOKENS, k=CONTEXT - 2)
        ask(self.server, {"prompt": fresh, "max_tokens": 1})
        self.wait_until_idle()
        expect_none(leaks, f"more descriptors than {self.descriptors}")
        wait_until(lambda: len(self.find_segments()) == 3, "the replaced segments to go")
        assert self.weight_segment in self.find_segments(), "the weight segment was replaced"


def expect_none(find: Callable[[], object], complaint: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while found := find():
        assert time.monotonic() < deadline, f"{complaint}: {found}"
        time.sleep(0.01)


def compare(model: Path, answers: list[Answer]) -> None:
    """In another order, so that the two servers do not reuse the same state."""

    def check(answer: Answer) -> None:
        calm = ask(server, answer.request)
        assert calm.ending is Ending.WHOLE, f"the undisturbed server failed: {calm}"
        assert len(calm.logprobs) == len(calm.tokens) == answer.request["max_tokens"], calm
        assert answer.agrees_with(calm), f"a wrong token:\n{answer}\nundisturbed:\n{calm}"

    trusted = [answer.without_suspects() if answer.suspect else answer for answer in answers]
    whole = [a for a in trusted if a.ending is Ending.WHOLE and a.request["max_tokens"]]
    begun = whole + [a for a in trusted if a.tokens and a.ending is not Ending.WHOLE]
    random.Random(0).shuffle(begun)
    with serve(model, *SIZES) as server, ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(check, begun))


def small_caches(model: Path) -> list[str]:
    """Flags under which experts and conversations are evicted all the time."""
    refusal = larder("serve", model, *SIZES, "--port", "0", "--kv-cache", "1K").stderr
    least = re.search(r"needs --kv-cache (\d+)K", refusal)
    assert least, refusal
    return [*SIZES, "--expert-cache", "10%", "--kv-cache", f"{CLIENTS * int(least[1])}K"]


def run_chaos(
    model: Path, disturbances: int, seed: int, state_dir: Path | None, scratch: Path | None = None
) -> Counter[str]:
    """Raises an AssertionError at the first thing wrong. Otherwise counts what happened.

    With `scratch`, it serves copies of the model from there, and damages those.
    """
    flags = [*small_caches(model), "--prefill-chunk", "32"]
    if state_dir:
        flags += ["--state-dir", str(state_dir), "--state-size", "16M"]
    with ExitStack() as stack:
        copies = stack.enter_context(two_copies(model, scratch)) if scratch else None
        served = [copies.folders[0], *copies.flags()] if copies else [model]
        server = stack.enter_context(serve(*served, *flags))
        chaos = Chaos(server, seed)
        assert len(inspection.remaining_segments(chaos.segments)) == 3, chaos.segments
        if copies:
            chaos.mishaps = Mishaps(server, chaos.load, chaos.draw, copies)
            store = server.store
            wait_until(lambda: store()["checksums_known"] == store()["checksums_total"], "them")
        while chaos.disturbances() < disturbances:
            done = chaos.disturbances() // ROUND
            chaos.run_round(min((done + 1) * ROUND, disturbances), (None, *SERVICES)[done % 4])
            print(f"{chaos.disturbances()} events, and no leak", file=sys.stderr)
    assert server.process.returncode == 0, "the supervisor failed"
    assert not inspection.processes(server.instance), "a process outlived the supervisor"
    assert not inspection.remaining_segments(chaos.segments), "a segment outlived the supervisor"

    answers = chaos.load.answers
    compare(model, answers)
    counts = chaos.counts + Counter(f"streams {answer.ending.value}" for answer in answers)
    counts["tokens compared"] = sum(len(answer.tokens) - answer.suspect for answer in answers)
    counts["tokens before damage was found"] = sum(answer.suspect for answer in answers)
    counts["prompt tokens reused"] = sum(answer.cached_tokens for answer in answers)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/chaos",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("model", nargs="?", type=Path, help="default: a tiny random one")
    parser.add_argument("--count", type=int, default=1000, help="of events (1000)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--state-dir", action="store_true", help="save state in a temporary folder")
    args = parser.parse_args()
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        model = args.model or Path(folder, "model")
        if not args.model:
            model.mkdir()
            write_oracle("qwen3_moe", model)
        state_dir = Path(folder, "state") if args.state_dir else None
        counts = run_chaos(
            model, args.count, args.seed, state_dir, None if args.model else Path(folder)
        )
    for name, count in sorted(counts.items()):
        print(f"{count:9,}  {name}")
    print(f"passed in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
