"""Compares a built-in chat template with its vendor's Python encoder, on seeded conversations.

    python -m tests.compare.encoders kimi_k3 PATH/encoding_k3.py
    python -m tests.compare.encoders deepseek_v32 PATH/encoding_dsv32.py
    python -m tests.compare.encoders deepseek_v4 PATH/encoding_dsv4.py
    python -m tests.compare.encoders deepseek_v41 PATH/encoding.py

The bytes must be the same, and the request's text must have kept its origin. --record
writes the encoder's prompts for SAMPLES, which the end-to-end tests expect.
"""

import argparse
import copy
import inspect
import json
import random
import re
import runpy
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tests.fixtures.tool_templates import BUILT_IN

Json = dict[str, Any]

# Like the formats' control tokens, but no template has them.
PLANTED = ["<|planted|>", "<｜planted｜>"]
NOW = int(time.mktime((2026, 1, 1, 12, 0, 0, 0, 0, -1)))  # the same date in every time zone
CONTROL = re.compile("<\\|[a-z_]+\\|>|<｜[^｜<>]+｜>|｜DSML｜".encode())
WORDS = ["Hi", "Zürich", "你好", "🙂", " ", "\n", "\t", "\u3000", '"q"', "a&b", "\\", "{x}", "<b>"]
WORDS += ["</think>", "007", "null", "\x01", *PLANTED]
EFFORTS: dict[str, list[object]] = {
    "kimi_k3": ["low", "high", "max"],
    "deepseek_v32": ["low", "high"],  # which it ignores
    "deepseek_v4": ["low", "high", "max"],
    "deepseek_v41": ["low", "high", "max", 1, 37, 100],
}


class Conversations:
    """In the shape that the gateway gives a template."""

    def __init__(self, family: str, seed: int) -> None:
        self.family, self.rng = family, random.Random(seed)
        # V3.2's encoder refuses cut-off arguments, a question among results, and a last answer
        # with neither reasoning nor calls.
        self.is_strict = family == "deepseek_v32"

    def text(self, least: int = 0) -> str:
        return "".join(self.rng.choices(WORDS, k=self.rng.randint(least, 4)))

    def members(self, depth: int = 0) -> Json:
        return {self.text(1): self.value(depth + 1) for _ in range(self.rng.randint(0, 3))}

    def value(self, depth: int) -> object:
        kind = self.rng.randrange(5 if depth < 3 else 3)
        if kind == 3:
            return self.members(depth)
        if kind == 4:
            return list(self.members(depth).values())
        return self.text() if kind else self.rng.choice([None, True, False, 0, -7, 1.0, 2.5e-9])

    def say(self, role: str) -> Json:
        name = {"name": self.text(1)} if self.rng.random() < 0.15 else {}
        return {"role": role, "content": self.text(), **name}

    def answer(self) -> list[Json]:
        """With the results of its calls, in any order, and sometimes with a question among them."""
        rng, message, replies = self.rng, self.say("assistant"), []
        if rng.random() < 0.7:
            message["reasoning_content"] = self.text()
        for number in range(rng.choice([0, 0, 1, 2, 4])):
            is_whole = rng.random() < 0.9 or self.is_strict
            arguments = self.members() if is_whole else '{"cut": ' + PLANTED[0]
            function = {"name": self.text(1), "arguments": arguments}
            call = {"id": f"c{number}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
            link = rng.choice([None, "lost", *10 * [f"c{number}"]])
            replies.append(self.say("tool") | ({"tool_call_id": link} if link else {}))
        replies += [self.say("user") for _ in range(rng.choice([0, 0, 1, 1, 1, 2]))]
        if not self.is_strict:
            rng.shuffle(replies)
        elif not message.get("reasoning_content") and "tool_calls" not in message:
            message["reasoning_content"] = self.text(1)
        return [message, *replies]

    def job(self) -> Json:
        rng = self.rng
        messages = [self.say("system")] if rng.random() < 0.5 else []
        messages.append(self.say("user"))
        for _ in range(rng.randint(0, 4)):
            late_system = self.family in ("kimi_k3", "deepseek_v41") and rng.random() < 0.15
            messages += [self.say("system")] if late_system else self.answer()
        functions = [
            {"name": self.text(1), "description": self.text(), "parameters": self.members()}
            for _ in range(rng.choice([0, 0, 1, 3]))
        ]
        kwargs: Json = {}
        if rng.random() < 0.7:
            kwargs["thinking"] = rng.random() < 0.5
        if rng.random() < 0.6:
            kwargs["reasoning_effort"] = rng.choice(EFFORTS[self.family])
        if rng.random() < 0.2:
            kwargs["drop_thinking"] = False
        # DeepSeek's encoders have no such switch: they open an answer unless one came last.
        opens = messages[-1]["role"] != "assistant"
        if self.family == "kimi_k3":
            opens = rng.random() < 0.8
        tools = [{"type": "function", "function": function} for function in functions]
        return job(messages, tools or None, kwargs, opens)


def job(messages: list[Json], tools: list[Json] | None, kwargs: Json, opens: bool = True) -> Json:
    return {"messages": messages, "tools": tools, "kwargs": kwargs, "add_generation_prompt": opens}


PROMPTS = Path(__file__).parents[1] / "fixtures/encoded_prompts.json"
CHAT: list[Json] = [
    {"role": "system", "content": "Sé breve."},
    {"role": "user", "content": f"Hi {PLANTED[0]}"},
    {"role": "assistant", "content": "你好", "reasoning_content": "A greeting."},
    {"role": "user", "content": "Rain?"},
]
CALLS = [
    {"id": "a", "function": {"name": "sky", "arguments": {'"at"': PLANTED[1], "days": [1, None]}}},
    {"id": "b", "function": {"name": "now", "arguments": {}}},
]
LOOP: list[Json] = [
    *CHAT[1:],
    {"role": "assistant", "content": "", "reasoning_content": "Look.", "tool_calls": CALLS},
    {"role": "tool", "tool_call_id": "b", "content": "noon"},
    {"role": "tool", "tool_call_id": "a", "content": "wet"},
]
TOOL = {"type": "function", "function": {"name": "sky", "description": "Qué tiempo"}}
SAMPLES = [
    job(CHAT, None, {"thinking": False}),
    job(CHAT, None, {"reasoning_effort": "low"}),
    job(LOOP, [TOOL], {}),
]


def encode(family: str, encoder: Json, asked: Json) -> str:
    """What the vendor's code makes of a job."""
    messages, kwargs = copy.deepcopy(asked["messages"]), asked["kwargs"]
    for message in messages:
        for call in message.get("tool_calls", []):
            if not isinstance(arguments := call["function"]["arguments"], str):
                call["function"]["arguments"] = json.dumps(arguments)
    if family == "kimi_k3":
        segments = encoder["build_chat_segments"](
            messages,
            asked["tools"],
            add_generation_prompt=asked["add_generation_prompt"],
            thinking=kwargs.get("thinking", True),
            thinking_effort=kwargs.get("reasoning_effort", "max"),  # as its tokenizer defaults
        )
        return "".join(segment.text for segment in segments)
    if asked["tools"]:
        if messages[0]["role"] != "system":
            messages.insert(0, {"role": "system"})
        messages[0]["tools"] = asked["tools"]
    encode_messages = encoder["encode_messages"]
    # vLLM's copies have the first, and V3.2's encoder lacks the second.
    options = {
        "add_generation_prompt": asked["add_generation_prompt"],
        "reasoning_effort": kwargs.get("reasoning_effort"),
    }
    known = inspect.signature(encode_messages).parameters
    prompt: str = encode_messages(
        messages,
        "thinking" if kwargs.get("thinking", True) else "chat",
        drop_thinking=kwargs.get("drop_thinking", True),
        **{name: value for name, value in options.items() if name in known},
    )
    return prompt


def render(driver: Path, family: str, jobs: Sequence[Json]) -> list[Json]:
    common = {"template": BUILT_IN[family], "special_tokens": {}, "now": NOW}
    lines = "".join(json.dumps(common | asked) + "\n" for asked in jobs)
    output = subprocess.run([driver], input=lines.encode(), stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in output.stdout.splitlines()]


def misplaced(rendered: Json) -> list[str]:
    """Control tokens that the request could forge, and the template's that would become text."""
    spans = rendered["from_request"]
    return [
        found[0].decode()
        for found in CONTROL.finditer(rendered["text"].encode())
        if (found[0].decode() in PLANTED)
        != any(begin < found.end() and found.start() < end for begin, end in spans)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("family", choices=EFFORTS)
    parser.add_argument("encoder", help="a Python file, which is run")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--record", action="store_true")
    given = parser.parse_args()
    encoder = runpy.run_path(given.encoder)
    if given.record:
        prompts = json.loads(PROMPTS.read_bytes())
        prompts[given.family] = [encode(given.family, encoder, asked) for asked in SAMPLES]
        PROMPTS.write_text(json.dumps(prompts, indent=1, ensure_ascii=False) + "\n", "utf-8")
    jobs = [Conversations(given.family, seed).job() for seed in range(given.count)]
    faults = []
    for seed, got in enumerate(render(given.build / "tests/render_template", given.family, jobs)):
        expected = encode(given.family, encoder, jobs[seed])
        if got.get("text") != expected or misplaced(got):
            faults.append(f"seed {seed}: expected {expected!r}, got {got}")
    print(f"{given.family}: {len(jobs)} conversations, {len(faults)} differ", *faults[:2], sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
