"""Kills and swaps services at random under load, and checks every stream and for leaks.

Four clients hold conversations with shared prefixes, greedy and sampled, through a 10% cache.
Afterwards an undisturbed server with a full cache must give the same tokens and log-probabilities.
The seed fixes the disturbances and their pauses; where in an answer each lands is left to chance.
"""

import argparse
import random
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from http.client import HTTPException
from pathlib import Path

from tests.e2e.support import PATIENCE_S, Server, larder, serve, wait_until
from tests.fixtures import write_oracle
from tests.proof import inspection
from tests.proof.answers import Answer, Ending, ask
from tests.proof.inspection import SERVICES
from tests.proof.load import CLIENTS, CONTEXT, Load

SIZES = ["--context", str(CONTEXT), "--parallel", str(CLIENTS), "--log-level", "error"]
ROUND = 50  # disturbances between audits
# The supervisor gives up on a service that keeps dying within a second of being ready.
QUICK_DEATHS = 3
SETTLED_S = 1.5


class Chaos:
    def __init__(self, server: Server, seed: int) -> None:
        self.server = server
        self.load = Load(server, seed)
        self.beside_load: Callable[[], AbstractContextManager[object]] = nullcontext
        self.counts: Counter[str] = Counter()
        self.draw = random.Random(seed)
        self.quick_deaths: Counter[str] = Counter()
        self.ready_at = dict.fromkeys(SERVICES, time.monotonic())
        self.tokens_at_recovery = self.load.tokens_read()
        self.segments = self.find_segments()
        # Whatever a service opens at its first request or swap is no leak.
        ask(server, {"prompt": [5, 6], "max_tokens": 20})
        self.swap()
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
            moves += 2 * [self.swap] + [lambda: self.kill_during_swap(self.draw.choice(targets))]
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

    def swap(self) -> None:
        old = self.server.pid("compute")
        result = larder("swap", "--instance", self.server.instance)
        assert result.returncode == 0, f"a swap failed: {result.stderr}"
        self.counts["swaps"] += 1
        self.wait_for_recovery(["compute"])
        assert self.server.pid("compute") != old, "a swap left the old compute serving"

    def kill_during_swap(self, service: str) -> None:
        """The victim may be the old compute or the new. The swap may fail, but not hang."""
        self.let_settle([service])
        with ThreadPoolExecutor(1) as pool, ExitStack() as recovery:
            swap = pool.submit(larder, "swap", "--instance", self.server.instance)
            time.sleep(self.draw.random() / 15)
            self.strike(service, recovery)
            result = swap.result()
            assert result.returncode == 0 or (result.returncode == 1 and result.stderr), result
            self.counts["swaps beside a kill" if result.returncode == 0 else "swaps cut short"] += 1
            self.wait_for_recovery([service, "compute"])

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

        self.wait_until_idle()
        expect_none(leaks, f"more descriptors than {self.descriptors}")
        assert self.find_segments() == self.segments, "a segment was replaced or added"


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

    begun = [answer for answer in answers if answer.tokens or answer.ending is Ending.WHOLE]
    random.Random(0).shuffle(begun)
    with serve(model, *SIZES) as server, ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(check, begun))


def small_caches(model: Path) -> list[str]:
    """Flags under which experts and conversations are evicted all the time."""
    refusal = larder("serve", model, *SIZES, "--port", "0", "--kv-cache", "1K").stderr
    least = re.search(r"needs --kv-cache (\d+)K", refusal)
    assert least, refusal
    return [*SIZES, "--expert-cache", "10%", "--kv-cache", f"{CLIENTS * int(least[1])}K"]


def run_chaos(model: Path, disturbances: int, seed: int, state_dir: Path | None) -> Counter[str]:
    """Raises an AssertionError at the first thing wrong. Otherwise counts what happened."""
    flags = [*small_caches(model), "--prefill-chunk", "32"]
    if state_dir:
        flags += ["--state-dir", str(state_dir), "--state-size", "16M"]
    with serve(model, *flags) as server:
        chaos = Chaos(server, seed)
        assert len(inspection.remaining_segments(chaos.segments)) == 2, chaos.segments
        while chaos.disturbances() < disturbances:
            done = chaos.disturbances() // ROUND
            chaos.run_round(min((done + 1) * ROUND, disturbances), (None, *SERVICES)[done % 4])
            print(f"{chaos.disturbances()} kills and swaps, and no leak", file=sys.stderr)
    assert server.process.returncode == 0, "the supervisor failed"
    assert not inspection.processes(server.instance), "a process outlived the supervisor"
    assert not inspection.remaining_segments(chaos.segments), "a segment outlived the supervisor"

    answers = chaos.load.answers
    compare(model, answers)
    counts = chaos.counts + Counter(f"streams {answer.ending.value}" for answer in answers)
    counts["tokens compared"] = sum(len(answer.tokens) for answer in answers)
    counts["prompt tokens reused"] = sum(answer.cached_tokens for answer in answers)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/chaos",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("model", nargs="?", type=Path, help="default: a tiny random one")
    parser.add_argument("--count", type=int, default=1000, help="of kills and swaps (1000)")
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
        counts = run_chaos(model, args.count, args.seed, state_dir)
    for name, count in sorted(counts.items()):
        print(f"{count:9,}  {name}")
    print(f"passed in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
