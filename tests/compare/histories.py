"""Checks that all of a conversation reaches the model, once and in its place, on real templates.

    python -m tests.compare.histories FOLDER...

Each folder has *.jinja files or a tokenizer_config.json. Every part of a conversation carries a
marker. Each marker must be in the prompt once, in order, and the prompt of a shorter conversation
must be the start of a longer one's. A plain conversation must not be changed.
"""

import argparse
import itertools
import json
import random
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# What a conversation is made of. A loop is a turn with calls, and their results.
STEPS = ["system", "user", "answer", "loop", "stray result"]
MARKER = re.compile(r"@[a-z]+\d+@")
ODD_TEXT = ["</think>", "<think>", "<|channel|>final<|message|>", '"\\\n', "<tool_call>", "é🙂"]
PLAIN = [["user"], ["system", "user"], ["user", "assistant", "user"]]
NO_FORMAT = "has no known format for calls"


def tool(name: str, description: str = "Does it.", **more: object) -> Json:
    properties = {"key": {"type": "string", "description": "Any."}}
    parameters = {"type": "object", "properties": properties, "required": ["key"]}
    function = {"name": name, "description": description, "parameters": parameters, **more}
    return {"type": "function", "function": function}


TOOLS = [tool("price", "@offered0@"), tool("find_tool")]


def render(driver: Path, source: str, jobs: Sequence[Json]) -> list[Json]:
    """As the gateway would. Each answer has `text`, or else `refused` or `error`."""
    usual: Json = {"template": source, "tools": None, "kwargs": {}, "add_generation_prompt": True}
    usual |= {"special_tokens": {"bos_token": "", "eos_token": "</s>"}, "now": 0, "adapt": True}
    lines = "".join(json.dumps(usual | job) + "\n" for job in jobs)
    done = subprocess.run([driver], input=lines.encode(), stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


@dataclass
class History:
    rng: random.Random
    has_tools: bool
    messages: list[Json] = field(default_factory=list)
    tools: list[Json] = field(default_factory=lambda: list(TOOLS))
    # Each step's markers, in the orders in which they may stand.
    orders: list[list[list[str]]] = field(default_factory=list)
    count: int = 0

    def mark(self, kind: str) -> str:
        self.count += 1
        return f"@{kind}{self.count}@"

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def text(self, marker: str) -> str:
        return marker + (self.rng.choice(ODD_TEXT) + "." if self.chance(0.3) else "")

    def add(self, step: str) -> None:
        if step == "loop":
            return self.add_loop()
        marker = self.mark(step.split()[0])
        role = {"answer": "assistant", "stray result": "tool"}.get(step, step)
        message = {"role": role, "content": self.text(marker)}
        if role == "tool":
            message |= {"tool_call_id": f"gone{self.count}", "name": "gone"}
        if role == "assistant" and self.chance(0.5):
            message["reasoning_content"] = self.text(self.mark("thought"))
        if role == "assistant" and self.chance(0.2):
            message["content"] = ""
        self.messages.append(message)
        self.orders.append([[marker] if message["content"] else []])
        return None

    def add_loop(self) -> None:
        said = [self.mark("said")] if self.chance(0.5) else []
        turn: Json = {"role": "assistant", "content": "".join(map(self.text, said))}
        if self.chance(0.7):
            turn["reasoning_content"] = self.text(self.mark("thought"))
        results: list[Json] = []
        turn["tool_calls"], pairs = [], []
        for _ in range(self.rng.choice([1, 1, 2, 3])):
            asked, call_id = self.mark("asked"), f"call_{self.rng.getrandbits(64):x}"
            arguments = self.rng.choice([*3 * [{"key": self.text(asked)}], f'{{"{asked}', [asked]])
            function = {"name": "price", "arguments": arguments}
            turn["tool_calls"].append({"id": call_id, "type": "function", "function": function})
            shown = [] if self.chance(0.15) else [self.add_result(call_id, results)]
            pairs.append([asked, *shown])
        self.rng.shuffle(results)
        self.messages += [turn, *results]
        together = [pair[0] for pair in pairs] + [pair[1] for pair in pairs if pair[1:]]
        self.orders.append([said + together, said + list(itertools.chain(*pairs))])

    def add_result(self, call_id: str, results: list[Json]) -> str:
        marker = self.mark("result")
        results.append({"role": "tool", "tool_call_id": call_id, "content": self.text(marker)})
        if self.has_tools and self.chance(0.15):
            self.tools.append(tool(f"late{self.count}", marker, defer_loading=True))
            results[-1] |= {"content": "", "tool_references": [f"late{self.count}"]}
        return marker

    def job(self) -> Json:
        return {
            "messages": list(self.messages),
            "tools": list(self.tools) if self.has_tools else None,
            "kwargs": {"enable_thinking": True, "thinking": True},
            "keeps_reasoning": True,
        }


def misplaced(history: History, prompt: str, offers: int) -> str | None:
    """`offers` is how often the template prints a tool's description."""
    found = [marker for marker in MARKER.findall(prompt) if marker != "@offered0@"]
    if len(found) != len(set(found)):
        return "a part is there twice"
    if history.has_tools and prompt.count("@offered0@") != max(offers, 1):
        return "a tool is missing, or repeated"
    left = [marker for marker in found if not marker.startswith("@thought")]
    for orders in history.orders:
        if left[: len(orders[0])] not in orders:
            return f"expected {orders[0]} at {left[:4]}"
        del left[: len(orders[0])]
    return None


def changed(earlier: str, later: str, steps: Sequence[str]) -> str | None:
    """`steps` were added. After a question or an answer, a template may by its maker's design drop
    the reasoning so far, and move the tools to the question. Such a prompt is compared up to the
    first of those."""
    markers = list(MARKER.finditer(earlier))
    end = markers[-1].end() if markers else 0
    if {"user", "answer"} & set(steps):
        for before, marker in zip([None, *markers], markers, strict=False):
            moved = marker[0] == "@offered0@" and later.find(marker[0]) > marker.start()
            if moved or (marker[0].startswith("@thought") and marker[0] not in later):
                end = before.end() if before else 0
                break
        for block in re.finditer(r"<think>\s*</think>", earlier[:end]):
            if not later.startswith(block[0], block.start()):
                return changed(earlier[: block.start()], later, [])
    return None if later.startswith(earlier[:end]) else f"the prompt changes after {steps}"


def plans(longest: int, drawn: int, seed: int) -> Iterator[list[str]]:
    """Every role in every position of the short ones, then longer ones at random."""
    for length in range(1, longest + 1):
        yield from map(list, itertools.product(STEPS, repeat=length))
    rng = random.Random(seed)
    for _ in range(drawn):
        yield rng.choices(STEPS, [2, 2, 2, 4, 1], k=rng.randint(longest + 1, 8))


def plain_faults(driver: Path, source: str) -> Iterator[str]:
    chats = [
        [{"role": role, "content": f" {role} {i}\n"} for i, role in enumerate(r)] for r in PLAIN
    ]
    jobs: list[Json] = [{"messages": chat} for chat in chats]
    given = render(driver, source, [job | {"adapt": False} for job in jobs] + jobs)
    for chat, expected, got in zip(chats, given, given[len(jobs) :], strict=False):
        whole = all(message["content"].strip() in expected.get("text", "") for message in chat)
        if whole and got.get("text") != expected["text"]:
            yield f"{chat} gave {got}, and unadapted {expected}"


def faults(driver: Path, source: str, longest: int, drawn: int, seed: int = 0) -> Iterator[str]:
    yield from plain_faults(driver, source)
    asking = {"messages": [{"role": "user", "content": "?"}]}
    alone, offering = render(driver, source, [asking, asking | {"tools": TOOLS}])
    needs_tools = "text" not in alone  # a tool_use variant
    offers = offering.get("text", "").count("@offered0@")
    takes_tools = NO_FORMAT not in offering.get("error", "")
    cases = []
    jobs: list[Json] = []
    for number, steps in enumerate(plans(longest, drawn, seed)):
        rng = random.Random(f"{seed} {number}")
        history = History(rng, needs_tools or (takes_tools and rng.random() < 0.75))
        cut = len(steps) - 1
        for step in steps[:cut]:
            history.add(step)
        earlier = history.job()
        history.add(steps[cut])
        # A client asks for an answer after anything but an answer, or a system message alone.
        grows = bool(set(steps[:cut]) - {"system", "answer"}) and steps[cut - 1] != "answer"
        cases.append((steps, history, len(jobs), grows))
        jobs += [history.job(), earlier] if grows else [history.job()]
    answers = render(driver, source, jobs)
    for steps, history, at, grows in cases:
        prompt = answers[at].get("text")
        fault = str(answers[at]) if prompt is None else misplaced(history, prompt, offers)
        if prompt and not fault and grows:
            fault = changed(answers[at + 1].get("text", ""), prompt, steps[-1:])
        if fault:
            earlier_prompt = answers[at + 1] if grows else None
            yield f"{steps}: {fault}\n{history.messages}\n{prompt!r}\nearlier: {earlier_prompt}"


def templates(folder: Path) -> Iterator[tuple[str, str]]:
    for path in sorted(folder.glob("*.jinja")):
        yield path.name, path.read_text(encoding="utf-8")
    if (settings := folder / "tokenizer_config.json").exists():
        yield str(settings), json.loads(settings.read_text(encoding="utf-8"))["chat_template"]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--longest", type=int, default=3, help="of those tried in every order")
    parser.add_argument("--drawn", type=int, default=100, help="longer conversations")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    found = [template for folder in given.folders for template in templates(folder)]
    if not found:
        parser.error("no templates found")
    failures = 0
    for name, source in found:
        driver = given.build / "tests/render_template"
        wrong = list(faults(driver, source, given.longest, given.drawn, given.seed))
        print("FAIL" if wrong else "ok  ", name, *([len(wrong), wrong[0]] if wrong else []))
        failures += bool(wrong)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
