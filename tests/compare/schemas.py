"""Counts the JSON schemas that Larder and llguidance serve.

    python -m tests.compare.schemas build/tests/grammar_driver FOLDER...

A folder holds the files of one draft of the JSON Schema Test Suite, or JSONSchemaBench's
maskbench/data. Each schema comes with instances that are labelled valid or invalid. The exit status
is 1 if Larder accepts an invalid one, or its matcher fails.
"""

import argparse
import json
import random
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llguidance

OUTCOMES = ("pass", "do not compile", "refuse a valid instance", "accept an invalid one", "fail")
PASSES, REFUSED, TOO_NARROW, TOO_WIDE, FAILS = OUTCOMES


@dataclass
class Case:
    name: str
    schema: Any
    texts: list[str]
    labels: list[bool]


def read_cases(folder: Path) -> Iterator[Case]:
    for path in sorted(folder.glob("*.json")):
        content = json.loads(path.read_bytes())
        for i, group in enumerate(content if isinstance(content, list) else [content]):
            tests = group.get("tests", [])
            # By default the suite's `format` asserts nothing. Both engines enforce it.
            if path.name != "format.json":
                yield Case(
                    f"{path.name}#{i}",
                    group["schema"],
                    [json.dumps(test["data"], ensure_ascii=False) for test in tests],
                    [test["valid"] for test in tests],
                )


def judge(case: Case, matches: list[bool]) -> tuple[str, str]:
    """The worst outcome, and an instance that shows it."""
    for outcome, label in ((TOO_WIDE, False), (TOO_NARROW, True)):
        for text, is_valid, is_matched in zip(case.texts, case.labels, matches, strict=True):
            if is_valid == label and is_matched != label:
                return outcome, text
    return PASSES, ""


def run_larder(driver: Path, cases: list[Case]) -> Iterator[tuple[str, str]]:
    lines = "".join(json.dumps({"schema": c.schema, "texts": c.texts}) + "\n" for c in cases)
    output = subprocess.run([driver], input=lines.encode(), stdout=subprocess.PIPE, check=True)
    results = [json.loads(line) for line in output.stdout.splitlines()]
    times = sorted(result["seconds"] * 1000 for result in results if "seconds" in result)
    median, tail = times[len(times) // 2], times[len(times) * 99 // 100]
    print(f"Larder compiles in {median:.1f} ms at the median, {tail:.0f} at the 99th percentile")
    for case, result in zip(cases, results, strict=True):
        if "matches" in result:
            yield judge(case, result["matches"])
        else:
            yield (REFUSED, result["refused"]) if "refused" in result else (FAILS, result["failed"])


def run_llguidance(cases: list[Case]) -> Iterator[tuple[str, str]]:
    tokenizer = llguidance.LLTokenizer("byte")
    for case in cases:
        grammar = json.dumps({"grammars": [{"json_schema": case.schema}]})
        start = llguidance.LLMatcher(tokenizer, grammar, log_level=0)
        if start.is_error():
            yield REFUSED, start.get_error()
            continue
        matches = []
        for text in case.texts:
            matcher = start.deep_copy()
            tokens = list(text.encode(errors="surrogatepass"))
            is_whole = matcher.try_consume_tokens(tokens) == len(tokens)
            matches.append(is_whole and matcher.is_accepting())
        yield judge(case, matches)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("driver", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--sample", type=int, help="at most so many schemas of a folder")
    parser.add_argument("--verbose", action="store_true", help="list what Larder does not pass")
    arguments = parser.parse_args()
    is_sound = True
    for folder in arguments.folders:
        cases = list(read_cases(folder))
        if arguments.sample is not None and arguments.sample < len(cases):
            cases = random.Random(0).sample(cases, arguments.sample)
        print(f"{folder}: {len(cases)} schemas")
        ours = list(run_larder(arguments.driver, cases))
        for case, (outcome, detail) in zip(cases, ours, strict=True):
            is_sound &= outcome not in (TOO_WIDE, FAILS)
            if arguments.verbose and outcome != PASSES:
                print(f"  {case.name}: {outcome}: {detail[:200]}")
        for engine, results in (("Larder", ours), ("llguidance", run_llguidance(cases))):
            counts = Counter(outcome for outcome, _ in results)
            shares = (f"{counts[o]} {o} ({counts[o] / len(cases):.1%})" for o in OUTCOMES)
            print(f"{engine}: {', '.join(shares)}", flush=True)
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
