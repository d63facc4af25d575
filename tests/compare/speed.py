"""Times Larder beside ik_llama.cpp's llama-server, in turns and over HTTP, and prints a table.

A flag that may be repeated gives the peer several sets of options, and its best counts in each
case. The capped cases need fio, and the right to make a memory cgroup: run as root. On an
AVX-512 CPU, --peer-avx2 adds a comparison of the AVX2 kernels.

Timing. Every request has a new random prompt, temperature 2, top-k 40 and an F16 KV cache.

In RAM. One request warms each engine. Answers have 64 tokens, or 48 at depth and together. On a
Xeon, the peer's `-rtr -thp -mqkv -muge` were at least as fast as `-rtr` alone or the other three
alone. For F16 and BF16 it gets only `-thp`, since the others abort on F16.

Under a cap. Each round starts with a cold page cache, warms up on 8 tokens, and times 24. The first
token follows a prompt of 8. The cap is 5% above Larder's --memory. `--prefetch-experts` does not
speed the peer up.

Limits. A decoded token of the bench model reads 564 MB, or 832 MB at depth, and four together read
1,461 MB. fio runs right after Larder's answers, in 864 KiB blocks at the best of three queue
depths. Larder's share of fio's rate counts only the experts that it used.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from statistics import median

from tests.compare.chart import draw
from tests.compare.engines import (
    Engine,
    cpu_seconds,
    drop_from_page_cache,
    memory_cap,
    random_tokens,
)
from tests.e2e.support import LARDER
from tests.fixtures.bench_model import TYPES, write_bench_model

PROMPT, DEPTH, TOGETHER = 512, 8192, 4
CAP_OVER_MEMORY = 1.05  # the cgroup's limit, over Larder's --memory
OURS = "Larder"
COLD_START = "seconds from exec to the first token, cold, 50% cap"
RAM_FLAGS = ["-rtr -thp -mqkv -muge"]
CAPPED_FLAGS = ["--defer-experts --no-warmup", "--defer-experts --no-warmup --prefetch-experts"]
GROUPS = ["ram", "depth", "together", "avx2", "cap50", "cap25", "overheads"]
TYPE_LAYERS = 2


def fio_rate(model: Path, block_bytes: int) -> float:
    """Of random reads past the page cache, at the best of three depths."""
    # Into huge pages, as Larder's are. On small ones, a virtual disk may read at half the speed.
    command = ["env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"]
    command += ["fio", "--readonly", "--name=read", "--filename", str(model).replace(":", r"\:")]
    command += ["--rw=randread", f"--bs={block_bytes}", "--direct=1", "--ioengine=io_uring"]
    command += ["--runtime=2", "--time_based", "--output-format=json"]
    reports = [subprocess.check_output([*command, f"--iodepth={depth}"]) for depth in (4, 8, 32)]
    return max(float(json.loads(report)["jobs"][0]["read"]["bw_bytes"]) for report in reports)


class Comparison:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.model: Path = args.model.resolve()
        self.seeds = count(1)
        self.results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def record(self, case: str, name: str, value: float) -> None:
        self.results[case][name].append(value)
        print(f"{case}, {name}: {value:.3f}", file=sys.stderr)

    def larder(self, flags: str, context: int = 1024, parallel: int = 1) -> Engine:
        command = [str(LARDER), "serve", str(self.model), "--instance", f"speed-{os.getpid()}"]
        sizes = f"--threads {self.args.threads} --context {context} --parallel {parallel}"
        return Engine(OURS, command + shlex.split(f"{sizes} {flags}"))

    def peers(
        self, program: Path, flag_sets: list[str], context: int = 1024, parallel: int = 1
    ) -> list[Engine]:
        command = [str(program.resolve()), "-m", str(self.model)]
        sizes = f"-t {self.args.threads} -c {context * parallel} -np {parallel}"
        return [Engine(flags, command + shlex.split(f"{sizes} {flags}")) for flags in flag_sets]

    @contextmanager
    def in_ram(
        self, program: Path, flags: str = "", context: int = 1024, parallel: int = 1
    ) -> Iterator[list[Engine]]:
        flag_sets = self.args.peer_flags or RAM_FLAGS
        engines = [self.larder(f"--expert-cache 100% {flags}", context, parallel)]
        engines += self.peers(program, flag_sets, context, parallel)
        with ExitStack() as stack:
            for engine in engines:
                stack.enter_context(engine.running())
                engine.seconds(0, PROMPT, 32)  # brings the experts in
            yield engines

    def in_turns(
        self, case: str, engines: list[Engine], rate: Callable[[Engine, int], float]
    ) -> None:
        for _ in range(self.args.rounds):
            seed = next(self.seeds)
            for engine in engines:
                self.record(case, engine.name, rate(engine, seed))

    def decode_and_prefill(self, label: str, engines: list[Engine]) -> None:
        self.in_turns(f"decode, {label}", engines, lambda e, seed: 64 / e.seconds(seed, 1, 64))
        case = f"prefill of {PROMPT}, {label}"
        self.in_turns(case, engines, lambda e, seed: PROMPT / e.seconds(seed, PROMPT, 1))

    def ram(self) -> None:
        with self.in_ram(self.args.peer) as engines:
            self.decode_and_prefill("in RAM", engines)

    def avx2(self) -> None:
        if not self.args.peer_avx2:
            print("not run: AVX2 only, which needs --peer-avx2", file=sys.stderr)
            return
        with self.in_ram(self.args.peer_avx2, "--isa avx2") as engines:
            self.decode_and_prefill("in RAM, AVX2 only", engines)

    def types(self) -> None:
        whole = self.model
        for kind in (kind for kind in TYPES if kind.name in self.args.types):
            with tempfile.NamedTemporaryFile(dir=whole.parent, suffix=".gguf") as file:
                self.model = Path(file.name)
                write_bench_model(self.model, TYPE_LAYERS, kind)
                with self.in_ram(self.args.peer) as engines:
                    self.decode_and_prefill(kind.name, engines)
        self.model = whole

    def depth(self) -> None:
        prefix = random_tokens(-1, DEPTH)
        with self.in_ram(self.args.peer, context=DEPTH + 256) as engines:
            for engine in engines:
                seconds = engine.seconds(0, 1, 1, prefix)
                print(f"{engine.name}: the prefix took {seconds:.0f} s", file=sys.stderr)
            case = f"decode at a depth of {DEPTH:,}"
            self.in_turns(case, engines, lambda e, seed: 48 / e.seconds(seed, 1, 48, prefix))

    def together(self) -> None:
        def rate(engine: Engine, seed: int) -> float:
            start = time.monotonic()
            with ThreadPoolExecutor(TOGETHER) as pool:
                list(pool.map(lambda i: engine.seconds(1000 * seed + i, 1, 48), range(TOGETHER)))
            return TOGETHER * 48 / (time.monotonic() - start)

        with self.in_ram(self.args.peer, parallel=TOGETHER) as engines:
            self.in_turns("four requests together, in RAM", engines, rate)

    def capped_decode(self, engine: Engine, label: str, seed: int) -> None:
        before = engine.status()["store"] if engine.name == OURS else {}
        seconds = engine.seconds(seed, 1, 24)
        self.record(f"decode, {label}", engine.name, 24 / seconds)
        if not before:
            return
        after = engine.status()["store"]
        used, wasted, read = (
            after[k] - before[k] for k in ("misses", "guesses_wasted", "bytes_read")
        )
        expert_bytes = read / (used + wasted)
        disk = fio_rate(self.model, round(expert_bytes / 3 / 4096) * 4096)  # one of its matrices
        self.record(f"fio in GB/s, {label}", OURS, disk / 1e9)
        self.record(f"used bytes over fio's, {label}", OURS, used * expert_bytes / seconds / disk)

    def capped(self, percent: int) -> None:
        label, limit = f"{percent}% cap", self.model.stat().st_size * percent // 100
        engines = [self.larder(f"--memory {int(limit / CAP_OVER_MEMORY)}")]
        engines += self.peers(self.args.peer, self.args.capped_flags or CAPPED_FLAGS)
        for _ in range(self.args.rounds):
            seeds = [next(self.seeds) for _ in range(4)]
            for engine in engines:
                drop_from_page_cache(self.model)
                with memory_cap(limit, engine.name) as cgroup, engine.running(cgroup):
                    if percent == 50:
                        engine.seconds(seeds[0], 8, 1)
                        self.record(COLD_START, engine.name, time.monotonic() - engine.started)
                    engine.seconds(seeds[1], 1, 8)  # fills the cache
                    self.capped_decode(engine, label, seeds[2])
                    if percent == 25:
                        rate = PROMPT / engine.seconds(seeds[3], PROMPT, 1)
                        self.record(f"prefill of {PROMPT}, {label}", engine.name, rate)

    def cap50(self) -> None:
        self.capped(50)

    def cap25(self) -> None:
        self.capped(25)

    def overheads(self) -> None:
        command = [str(LARDER), "bench", str(self.model), "--json", "--gateway", "-p", "0"]
        command += ["-n", "16", "-r", str(8 * self.args.rounds), "-t", self.args.threads]
        (result,) = json.loads(subprocess.check_output(command))["results"]
        for alone, served in zip(result["runs"], result["gateway_runs"], strict=True):
            self.results["the gateway's cost in %"][OURS].append(100 * (1 - served / alone))
        engine = self.larder("--expert-cache 10%")
        with engine.running():
            engine.seconds(0, 8, 8)
            services = engine.status()["services"]
            before = cpu_seconds([services["gateway"]["pid"]])
            body = {"prompt": [300], "max_tokens": 100, "ignore_eos": True, "stream": True}
            engine.request("/v1/completions", body).read()
            spent = cpu_seconds([services["gateway"]["pid"]]) - before
            self.record("the gateway's CPU for a streamed token, in ms", OURS, 10 * spent)
            time.sleep(5)
            pids = [service["pid"] for service in services.values()]
            pids.append(int(Path(f"/proc/{pids[0]}/stat").read_text().split()[3]))  # their parent
            before = cpu_seconds(pids)
            time.sleep(10)
            self.record("idle, in % of a core", OURS, 10 * (cpu_seconds(pids) - before))

    def report(self) -> None:
        def cell(values: list[float]) -> str:
            return f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g})"

        print("| work | Larder | peer | ratio | peer's options |\n|---|---|---|---|---|")
        bars = []
        for case, values in self.results.items():
            ours = values.pop(OURS)
            if not values:
                print(f"| {case} | {cell(ours)} | | | |")
                continue
            order = sorted(values, key=lambda flags: median(values[flags]))
            flags = order[0] if case == COLD_START else order[-1]
            ratio = median(ours) / median(values[flags])
            print(f"| {case} | {cell(ours)} | {cell(values[flags])} | {ratio:.2f} | `{flags}` |")
            if case != COLD_START:
                bars.append((case, median(ours), median(values[flags])))
        if self.args.chart:
            self.args.chart.write_text(draw(bars, "ik_llama.cpp"))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/compare",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("peer", type=Path, help="llama-server, built natively")
    parser.add_argument("model", type=Path, help="the bench model, which is written if missing")
    parser.add_argument("--peer-avx2", type=Path, help="llama-server, built for AVX2 only")
    parser.add_argument("--peer-flags", action="append", help="for the cases in RAM")
    parser.add_argument("--capped-flags", action="append", help="for the capped cases")
    parser.add_argument("--only", nargs="+", choices=[*GROUPS, "types"], default=GROUPS)
    names = [kind.name for kind in TYPES]
    parser.add_argument("--types", nargs="+", choices=names, default=names, help="for --only types")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="where to draw the results, as SVG")
    args = parser.parse_args()
    for program in filter(None, (args.peer, args.peer_avx2)):
        if not program.is_file():
            parser.error(f"{program} is not a program")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not args.model.exists() and args.only != ["types"]:
        write_bench_model(args.model, 16)
    if {"cap50", "cap25"} & set(args.only):  # or these would fail after a quarter of an hour
        fio_rate(args.model.resolve(), 4096)
        with memory_cap(1 << 30, "a trial"):
            pass
    comparison = Comparison(args)
    for group in args.only:
        getattr(comparison, group)()
    comparison.report()


if __name__ == "__main__":
    main()
