"""Times several drives and expert workers, and holds `larder plan` to what is measured.

    sudo python -m tests.compare.scaling BENCH_MODEL [drives] [workers] [plan] [metrics]

Each drive is a loop device over a copy of the model in /dev/shm, which a blkio cgroup (v1) holds to
a steady rate. The caps are shares of the model's size, as --memory.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from tests.compare.engines import SAMPLING, random_tokens, throttled
from tests.e2e.scaling import wait_until_warm, workers_of, write_key
from tests.e2e.support import GREEDY, LARDER, Json, Server, serve
from tests.system.machine import network_of
from tests.system.network import network

QUIET = ["--context", "1024", "--log-level", "warning"]
ROUNDS = 3


@contextmanager
def drive_with(model: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        image, place = Path(folder, "image"), Path(folder, "drive")
        place.mkdir()
        size = model.stat().st_size * 11 // 10 + (100 << 20)
        subprocess.run(["mkfs.ext4", "-q", image, str(size >> 10)], check=True, capture_output=True)
        subprocess.run(["mount", "-o", "loop", image, place], check=True)
        try:
            copy = Path(shutil.copy(model, place))
            os.sync()
            yield copy
        finally:
            subprocess.run(["umount", "--lazy", place], check=True)


def cap(model: Path, percent: int) -> list[str]:
    if percent == 100:
        return ["--expert-cache", "100%"]
    return ["--memory", str(model.stat().st_size * percent // 100)]


def request(server: Server, seed: int, prompt: int, answer: int) -> Json:
    body = {"prompt": random_tokens(seed, prompt), "max_tokens": answer, "seed": seed}
    return server.call("/v1/completions", GREEDY | SAMPLING | body)


def decode(server: Server, tokens: int) -> tuple[float, list[list[int]]]:
    """The median speed, and the answers."""
    replies = [request(server, seed, 1, tokens) for seed in range(ROUNDS + 1)]
    speed = median(reply["timings"]["predicted_per_second"] for reply in replies[1:])
    return speed, [reply["choices"][0]["token_ids"] for reply in replies]


def time_drives(model: Path, first: Path) -> None:
    print("| drives, MB/s | tok/s | of one drive at 300 | of the sum of each alone |")
    alone: dict[float, float] = {}
    with drive_with(model) as second:
        expected = None
        for rates in ([300], [100], [300, 300], [300, 100]):
            flags = [*QUIET, *cap(model, 25), *["--mirror", str(second)] * (len(rates) - 1)]
            with (
                throttled(dict(zip([first, second], rates, strict=False))) as within,
                serve(first, *flags, within=within) as server,
            ):
                speed, answers = decode(server, 6)
            assert answers == (expected := expected or answers), "the tokens differ"
            if len(rates) == 1:
                alone[rates[0]] = speed
            share = speed / sum(alone[rate] for rate in rates)
            print(f"| {rates} | {speed:.2f} | {speed / alone[300]:.2f} | {share:.0%} |", flush=True)

        with serve(first, *flags) as server:
            whole = request(server, 9, 1, 48)["choices"][0]["token_ids"]
            body = {"prompt": random_tokens(9, 1), "max_tokens": 48, "seed": 9}
            got: list[int] = []
            for chunk in server.stream("/v1/completions", GREEDY | SAMPLING | body):
                if len(got) == 8:  # every read from it now fails
                    os.truncate(second.parents[1] / "image", 0)
                    mounted = ["findmnt", "-no", "SOURCE", str(second.parent)]
                    device = subprocess.check_output(mounted, text=True).strip()
                    subprocess.run(["losetup", "--set-capacity", device], check=True)
                got += chunk["choices"][0].get("token_ids") or []
            state = server.call("/status")["drives"][1]
        print(f"the tokens are {'equal' if got == whole else 'DIFFERENT'} after {state}")


def time_workers(model: Path, first: Path, rates: Sequence[float]) -> None:
    print("| the coordinator's drive, MB/s | alone, tok/s | with two workers | ratio | fallbacks |")
    with network(3) as hosts, tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        key = ["--worker-key", str(write_key(Path(folder, "key")))]
        listed = []
        for i, host in enumerate(hosts[1:]):
            flags = ["--host", host.address, "--share", f"{i + 1}/2", "--threads", "1", *key]
            worker = stack.enter_context(serve(model, *flags, verb="worker", within=host.within))
            listed.append(f"{host.address}:{worker.port}")
        for rate in rates:
            runs = []
            for flags in ([], ["--workers", ",".join(listed), *key]):
                with (
                    throttled({first: rate}) as within,
                    serve(
                        first, *QUIET, *cap(model, 25), *flags, within=within + hosts[0].within
                    ) as server,
                    network_of(server.process.pid),
                ):
                    wait_until_warm(server)
                    runs.append(decode(server, 24))
                    fallbacks = sum(each["fallbacks"] for each in workers_of(server))
            (one, answers), (three, same) = runs
            assert answers == same, "the tokens differ"
            print(
                f"| {rate} | {one:.1f} | {three:.1f} | {three / one:.1f} | {fallbacks} |",
                flush=True,
            )


def resident_bytes(server: Server, segment_bytes: int) -> int:
    """The segments, and what the four processes have written or mapped beside them."""
    pids = [server.process.pid, *(server.pid(name) for name in ("loader", "compute", "gateway"))]
    lines = [
        line.split()
        for pid in pids
        for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    ]
    return segment_bytes + sum(
        int(line[1]) << 10 for line in lines if line[0] in ("RssAnon:", "RssFile:", "VmPTE:")
    )


def check_plan(model: Path, first: Path) -> None:
    print("| cap | work | foretold, tok/s | measured | MiB: planned | allotted | in use |")
    for percent in (100, 50, 25):
        flags = ["--context", "1024", *cap(model, percent)]
        with throttled({first: 1000}) as within:
            plan = json.loads(
                subprocess.check_output(
                    [*within, str(LARDER), "plan", str(first), "--json", *flags]
                )
            )
            with serve(first, *QUIET, *flags, within=within) as server:
                for seed in range(3):
                    request(server, 100 + seed, 512, 1)
                time.sleep(10 if percent == 100 else 0)  # for repacking
                timings = [request(server, 10 + seed, 512, 24)["timings"] for seed in range(ROUNDS)]
                ram = plan["ram"]
                used = resident_bytes(
                    server,
                    ram["dense_bytes"] + ram["expert_cache_bytes"] + ram["conversation_bytes"],
                )
                allotted = server.store()["memory_bytes"]
        for work, key in (("decode", "predicted_per_second"), ("prefill", "prompt_per_second")):
            low, high, speed = (
                plan[work]["low"],
                plan[work]["high"],
                median(t[key] for t in timings),
            )
            verdict = "" if low <= speed <= high else " OUTSIDE"
            print(
                f"| {percent}% | {work} | {low:.3g} to {high:.3g} | {speed:.3g}{verdict} "
                f"| {plan['memory_bytes'] >> 20} | {allotted >> 20} | {used >> 20} |",
                flush=True,
            )


def time_metrics(model: Path) -> None:
    def cpu_seconds(server: Server) -> float:
        tasks = [
            task
            for name in ("loader", "compute", "gateway")
            for task in Path(f"/proc/{server.pid(name)}/task").iterdir()
        ]
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    with serve(model, *QUIET, *cap(model, 25)) as server:
        time.sleep(3)
        before, times = cpu_seconds(server), []
        for _ in range(200):
            start = time.monotonic()
            with server.open("/metrics") as reply:
                reply.read()
            times.append(time.monotonic() - start)
            time.sleep(0.05)
        share = (cpu_seconds(server) - before) / (sum(times) + 10)
    print(f"/metrics every 50 ms: {median(times) * 1e3:.2f} ms each, {share:.1%} of a core")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("parts", nargs="*", default=["drives", "workers", "plan", "metrics"])
    args = parser.parse_args()
    with drive_with(args.model) as first:
        if "drives" in args.parts:
            time_drives(args.model, first)
        if "workers" in args.parts:
            time_workers(args.model, first, [1000, 2000])
        if "plan" in args.parts:
            check_plan(args.model, first)
    if "metrics" in args.parts:
        time_metrics(args.model)


if __name__ == "__main__":
    main()
