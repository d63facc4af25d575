"""Times Larder beside ik_llama.cpp's llama-server, in turns and over HTTP, and prints a table.

A flag that may be repeated gives the peer several sets of options, and its best counts in each
case. A set may begin with NAME=VALUE for the peer's environment. The capped cases need fio, and the
right to make a memory cgroup: run as root. On an AVX-512 CPU, --peer-avx2 adds a comparison of the
AVX2 kernels, and makes `types` one.

Other models. --widths names the released model after which a missing model is written, and selects
the peer's options in RAM. ik_llama.cpp cannot run nemotron3-nano, so give it mainline llama.cpp's
llama-server. The peer's `-thp` takes only reserved huge pages; with GLIBC_TUNABLES it gets
transparent ones, as Larder does.

Long prompts. `depth` times the prefill of 8,192 tokens, and then decodes after the last of them.
`long25` times it under the cap, right after Larder's own in RAM. Both take --long-rounds prefills.
Three groups run only if --only names them, and prefill once, since each takes up to an hour on two
cores. `deep` is `depth` at 32,768, less 64 tokens that leave the answer room in the model's
context. `reads` counts the bytes that Larder reads for a prompt, with a quarter of the experts
cached; `reads25` does so under the cap, where the KV cache leaves the experts little room.
`sharing` times a short prompt every 5 s beside another's work, on Larder alone. --results
keeps the rows of several runs, for one table and one chart.

Timing. Every request has a new random prompt, temperature 2, top-k 40 and an F16 KV cache.

In RAM. One request warms each engine. Answers have 64 tokens, or 48 at depth and together. On a
Xeon, the peer's `-rtr -thp -mqkv -muge` were at least as fast as `-rtr` alone or the other three
alone. For F16 and BF16 it gets only `-thp`, since the others abort on F16.

Under a cap. Each round starts with a cold page cache, warms up on 8 tokens, and times 24. The first
token follows a prompt of 8. The cap is 5% above Larder's --memory. `--prefetch-experts` does not
speed the peer up.

Limits. A decoded token of the bench model reads 564 MB, or 832 and 1,636 MB at the two depths. Four
together read 1,461 MB, and sixteen 3,725. fio runs right after Larder's answers, in 864 KiB blocks
at the best of three queue depths. Larder's share of fio's rate counts only the experts it used.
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
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from itertools import count, product, takewhile
from pathlib import Path
from statistics import median

from gguf import GGUFReader

from tests.compare.chart import draw, figure
from tests.compare.engines import (
    Engine,
    cpu_seconds,
    drop_from_page_cache,
    memory_cap,
    random_tokens,
)
from tests.e2e.support import LARDER
from tests.fixtures.bench_model import BENCH_WIDTHS, TYPES, WIDTHS, write_bench_model

PROMPT, DEPTH, DEEP = 512, 8192, 32768
ANSWER_ROOM = 64
READ_PROMPTS, CAPPED_READ_PROMPTS = (16000, 32000), (12000, 16000)
CAP_OVER_MEMORY = 1.05  # the cgroup's limit, over Larder's --memory
OURS = "Larder"
COLD_START = "seconds from exec to the first token, cold, 50% cap"
HUGE_PAGES = "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"
# Repacking at the start is faster for decode, and leaving it to each product for a dense prefill.
FAMILY_FLAGS = [f"{HUGE_PAGES} {load} -mqkv -cram 0 -ctx-ckpt 0" for load in ("-rtr", "--no-mmap")]
RAM_FLAGS = dict.fromkeys(WIDTHS, FAMILY_FLAGS) | {
    BENCH_WIDTHS: [f"{HUGE_PAGES} -rtr -thp -mqkv -muge"],
    "nemotron3-nano": [f"{HUGE_PAGES} -lm none -cram 0 -ctxcp 0"],  # mainline llama.cpp's
}
CAPPED_FLAGS = ["--defer-experts --no-warmup", "--defer-experts --no-warmup --prefetch-experts"]
GROUPS = ["ram", "depth", "together", "sixteen", "avx2", "cap50", "cap25", "long25"]
GROUPS += ["sharing", "overheads"]
SLOW_GROUPS = ["deep", "reads", "reads25", "types"]
TYPE_LAYERS = 2

Results = dict[str, dict[str, list[float]]]  # by case, then by engine


def fio_rate(model: Path, block_bytes: int) -> float:
    """Of random reads past the page cache, at the best of three depths."""
    # Into huge pages, as Larder's are. On small ones, a virtual disk may read at half the speed.
    command = ["env", HUGE_PAGES]
    command += ["fio", "--readonly", "--name=read", "--filename", str(model).replace(":", r"\:")]
    command += ["--rw=randread", f"--bs={block_bytes}", "--direct=1", "--ioengine=io_uring"]
    command += ["--runtime=2", "--time_based", "--output-format=json"]
    reports = [subprocess.check_output([*command, f"--iodepth={depth}"]) for depth in (4, 8, 32)]
    return max(float(json.loads(report)["jobs"][0]["read"]["bw_bytes"]) for report in reports)


def with_options(command: list[str], flags: str) -> list[str]:
    """Those before the first that has a dash are environment variables."""
    words = shlex.split(flags)
    variables = list(takewhile(lambda word: not word.startswith("-"), words))
    return ["env", *variables, *command, *words[len(variables) :]]


def expert_bytes(model: Path) -> int:
    return sum(int(one.n_bytes) for one in GGUFReader(model).tensors if "_exps." in one.name)


def settled_bytes_read(engine: Engine) -> int:
    """Once the loader has stopped filling its cache."""
    before = -1
    while (read := int(engine.status()["store"]["bytes_read"])) != before:
        before = read
        time.sleep(1)
    return read


class Comparison:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.model: Path = args.model.resolve()
        self.seeds = count(1)
        self.results: Results = defaultdict(lambda: defaultdict(list))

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
        command += shlex.split(f"-t {self.args.threads} -c {context * parallel} -np {parallel}")
        return [Engine(flags, with_options(command, flags)) for flags in flag_sets]

    @contextmanager
    def in_ram(
        self, program: Path, flags: str = "", context: int = 1024, parallel: int = 1
    ) -> Iterator[list[Engine]]:
        flag_sets = self.args.peer_flags or RAM_FLAGS[self.args.widths]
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
                write_bench_model(self.model, TYPE_LAYERS, kind, self.args.widths)
                avx2 = self.args.peer_avx2
                with self.in_ram(avx2 or self.args.peer, "--isa avx2" if avx2 else "") as engines:
                    self.decode_and_prefill(kind.name + (", AVX2 only" if avx2 else ""), engines)
        self.model = whole

    def at_depth(self, depth: int, tokens: int, prefills: int) -> None:
        with self.in_ram(self.args.peer, context=tokens + ANSWER_ROOM) as engines:
            seeds = [next(self.seeds) for _ in range(prefills)]
            for seed, engine in product(seeds, engines):
                rate = tokens / engine.seconds(seed, tokens, 1)
                self.record(f"prefill of {depth:,}, in RAM", engine.name, rate)
            prefix = random_tokens(seeds[-1], tokens)
            case = f"decode at a depth of {depth:,}"
            self.in_turns(case, engines, lambda e, seed: 48 / e.seconds(seed, 1, 48, prefix))

    def depth(self) -> None:
        self.at_depth(DEPTH, DEPTH, self.args.long_rounds)

    def deep(self) -> None:
        self.at_depth(DEEP, DEEP - ANSWER_ROOM, 1)

    def at_once(self, requests: int, word: str) -> None:
        def rate(engine: Engine, seed: int) -> float:
            start = time.monotonic()
            with ThreadPoolExecutor(requests) as pool:
                list(pool.map(lambda i: engine.seconds(1000 * seed + i, 1, 48), range(requests)))
            return requests * 48 / (time.monotonic() - start)

        with self.in_ram(self.args.peer, parallel=requests) as engines:
            self.in_turns(f"{word} requests together, in RAM", engines, rate)

    def together(self) -> None:
        self.at_once(4, "four")

    def sixteen(self) -> None:
        self.at_once(16, "sixteen")

    def sharing(self) -> None:
        engine = self.larder("--expert-cache 100%", DEPTH + ANSWER_ROOM, 4)

        def ask(behind: str) -> None:
            seconds = engine.seconds(next(self.seeds), 8, 1)
            self.record(f"seconds to answer 8 tokens, {behind}", OURS, seconds)

        with engine.running(), ThreadPoolExecutor(1) as pool:
            engine.seconds(0, PROMPT, 32)  # brings the experts in
            prefill = pool.submit(engine.seconds, next(self.seeds), DEPTH, 1)
            while not wait([prefill], timeout=5).done:
                ask(f"during a prefill of {DEPTH:,}")
            prefill.result()
            body = {"prompt": [300], "n": 128, "max_tokens": 999, "ignore_eos": True}
            with engine.request("/v1/completions", body | {"stream": True}):
                for _ in range(self.args.rounds):
                    time.sleep(1)
                    ask("beside 128 choices")

    def count_reads(self, engine: Engine, tokens: int, label: str = "") -> None:
        with engine.running():
            before = settled_bytes_read(engine)
            engine.seconds(next(self.seeds), tokens, 1)
            read = engine.status()["store"]["bytes_read"] - before
        case = f"bytes read for a prompt of {tokens:,}{label}, over all experts'"
        self.record(case, OURS, read / expert_bytes(self.model))

    def reads(self) -> None:
        for tokens in READ_PROMPTS:
            self.count_reads(self.larder("--expert-cache 25%", tokens + ANSWER_ROOM), tokens)

    def reads25(self) -> None:
        for tokens in CAPPED_READ_PROMPTS:
            self.count_reads(self.under_cap(25, tokens + ANSWER_ROOM)[1][0], tokens, ", 25% cap")

    def under_cap(self, percent: int, context: int = 1024) -> tuple[int, list[Engine]]:
        limit = self.model.stat().st_size * percent // 100
        engines = [self.larder(f"--memory {int(limit / CAP_OVER_MEMORY)}", context)]
        engines += self.peers(self.args.peer, self.args.capped_flags or CAPPED_FLAGS, context)
        return limit, engines

    @contextmanager
    def cold(self, engine: Engine, limit: int) -> Iterator[None]:
        drop_from_page_cache(self.model)
        with memory_cap(limit, engine.name) as cgroup, engine.running(cgroup):
            yield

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
        each = read / (used + wasted)
        disk = fio_rate(self.model, round(each / 3 / 4096) * 4096)  # one of its matrices
        self.record(f"fio in GB/s, {label}", OURS, disk / 1e9)
        self.record(f"used bytes over fio's, {label}", OURS, used * each / seconds / disk)

    def capped(self, percent: int) -> None:
        label = f"{percent}% cap"
        limit, engines = self.under_cap(percent)
        for _ in range(self.args.rounds):
            seeds = [next(self.seeds) for _ in range(4)]
            for engine in engines:
                with self.cold(engine, limit):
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

    def long25(self) -> None:
        case = f"prefill of {DEPTH:,}, 25% cap"
        own = self.larder("--expert-cache 100%", DEPTH + ANSWER_ROOM)
        limit, engines = self.under_cap(25, DEPTH + ANSWER_ROOM)
        for _ in range(self.args.long_rounds):
            seed = next(self.seeds)
            with own.running():
                own.seconds(0, PROMPT, 32)  # brings the experts in
                in_ram = DEPTH / own.seconds(seed, DEPTH, 1)
            for engine in engines:
                with self.cold(engine, limit):
                    engine.seconds(0, 1, 8)  # fills the cache
                    self.record(case, engine.name, DEPTH / engine.seconds(seed, DEPTH, 1))
            self.record(
                f"{case}, over Larder's in RAM", OURS, self.results[case][OURS][-1] / in_ram
            )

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


def report(results: Results, chart: Path | None) -> None:
    def cell(values: list[float]) -> str:
        span = f" ({figure(min(values))} to {figure(max(values))})" if len(values) > 1 else ""
        return figure(median(values)) + span

    print("| work | Larder | peer | ratio | peer's options |\n|---|---|---|---|---|")
    bars = []
    for case, values in results.items():
        ours = values[OURS]
        order = sorted(values.keys() - {OURS}, key=lambda flags: median(values[flags]))
        if not order:
            print(f"| {case} | {cell(ours)} | | | |")
            continue
        flags = order[0] if case == COLD_START else order[-1]
        ratio = median(ours) / median(values[flags])
        print(f"| {case} | {cell(ours)} | {cell(values[flags])} | {ratio:.2f} | `{flags}` |")
        if case != COLD_START:
            bars.append((case, median(ours), median(values[flags])))
    if chart:
        chart.write_text(draw(bars, "ik_llama.cpp"))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/compare",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("peer", type=Path, help="llama-server, built natively")
    parser.add_argument("model", type=Path, help="the bench model, which is written if missing")
    parser.add_argument("--widths", choices=WIDTHS, default=BENCH_WIDTHS, help="of the model")
    parser.add_argument("--peer-avx2", type=Path, help="llama-server, built for AVX2 only")
    parser.add_argument("--peer-flags", action="append", help="for the cases in RAM")
    parser.add_argument("--capped-flags", action="append", help="for the capped cases")
    parser.add_argument("--only", nargs="+", choices=GROUPS + SLOW_GROUPS, default=GROUPS)
    names = [kind.name for kind in TYPES]
    parser.add_argument("--types", nargs="+", choices=names, default=names, help="for --only types")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--long-rounds", type=int, default=1, help="for prefills of 8,192")
    parser.add_argument("--results", type=Path, help="a JSON file, whose other rows are kept")
    parser.add_argument("--chart", type=Path, help="where to draw the results, as SVG")
    args = parser.parse_args()
    for program in filter(None, (args.peer, args.peer_avx2)):
        if not program.is_file():
            parser.error(f"{program} is not a program")
    if min(args.rounds, args.long_rounds) < 1:
        parser.error("--rounds and --long-rounds must be at least 1")
    results: Results = {}
    if args.results and args.results.exists():
        try:
            results.update(json.loads(args.results.read_text()))
        except (TypeError, ValueError):
            parser.error(f"{args.results} is not a file of results")
    if not args.model.exists() and args.only != ["types"]:
        write_bench_model(args.model, widths=args.widths)
    if {"cap50", "cap25", "long25"} & set(
        args.only
    ):  # or these would fail after a quarter of an hour
        fio_rate(args.model.resolve(), 4096)
        with memory_cap(1 << 30, "a trial"):
            pass
    comparison = Comparison(args)
    for group in args.only:
        getattr(comparison, group)()
        results.update(comparison.results)
        if args.results:
            args.results.write_text(json.dumps(results, indent=1))
    report(results, args.chart)


if __name__ == "__main__":
    main()
