"""Renders real chat templates with Larder and with transformers, and compares the bytes.

Each path is a folder of *.jinja files, or a Hugging Face folder with a tokenizer_config.json.
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

from transformers.utils.chat_template_utils import render_jinja_template

Json = dict[str, Any]

NOW = datetime(2025, 3, 9, 14, 5, 7)
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
# No template has this token, so wherever it shows up, it came from the request.
PLANTED = "<|planted|>"


def say(role: str, content: object, **more: object) -> Json:
    return {"role": role, "content": content, **more}


def reasoned(message: Json, reasoning: str) -> Json:
    """Under both names, as the gateway and transformers each give it to a template."""
    return {**message, "reasoning_content": reasoning, "thinking": reasoning}


def call(number: int, arguments: object) -> Json:
    function = {"name": "get_weather", "arguments": arguments}
    return {"id": f"call{number:05}", "type": "function", "function": function}


def result(number: int, content: str) -> Json:
    return say("tool", content, tool_call_id=f"call{number:05}", name="get_weather")


PROPERTIES = {
    "where": {"type": "string", "description": f'A "city" & <its> région {PLANTED}'},
    "unit": {"type": "string", "enum": ["°C", PLANTED], "default": "°C"},
    "days": {"type": "integer", "minimum": 1, "maximum": 2**64 - 1, "description": "How many"},
    "hours": {"type": "array", "items": {"type": "number", "multipleOf": 0.25}},
    "area": {"type": "object", "properties": {"z": {"type": "boolean"}}, "required": ["z"]},
    "either": {"oneOf": [{"type": "string"}, {"type": "integer"}], "nullable": True},
    PLANTED: {"type": ["string", "null"]},
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Looks it up.\n{PLANTED}",
            "parameters": {"type": "object", "properties": properties, "required": required},
        },
    }
    for name, properties, required in [("get_weather", PROPERTIES, ["where"]), ("now", {}, [])]
]
ARGUMENTS = {"where": f"Zürich\t{PLANTED}", "days": 3, "hours": [1.0, 1e-7, None], PLANTED: True}
SYSTEM = say("system", f"Be brief. {PLANTED}")
USER = say("user", f"  Hi {PLANTED}<|im_end|>\n")
ANSWER = say("assistant", f"Hello {PLANTED} ")
CALLING = say("assistant", "", tool_calls=[call(1, ARGUMENTS)])
RESULT = result(1, f'{{"t": 21.5}} {PLANTED}')
CONVERSATIONS = {
    "empty": [],
    "one turn": [USER],
    "system": [SYSTEM, USER],
    "developer": [say("developer", PLANTED), USER],
    "late system": [USER, ANSWER, SYSTEM, USER],
    "many turns": [SYSTEM, USER, ANSWER, USER, ANSWER, USER],
    "ends with an answer": [USER, ANSWER],
    "two users": [USER, USER],
    "unknown role": [USER, say(PLANTED, "x"), USER],
    "non-ASCII": [say("user", "\u3000你好 🙂 ß\u00a0"), say("assistant", "\u2003é\r\n"), USER],
    "parts": [say("user", [{"type": "text", "text": PLANTED}, {"type": "text", "text": "b"}])],
    "null content": [USER, say("assistant", None), USER],
    "reasoning": [USER, reasoned(ANSWER, f"\nHm {PLANTED}\n")] * 2,
    "thinking": [USER, reasoned(ANSWER, PLANTED)],
    "inline reasoning": [USER, say("assistant", f"<think>\n{PLANTED}\n</think>\n\n{PLANTED}")] * 2,
    "call": [USER, CALLING],
    "call and result": [SYSTEM, USER, CALLING, RESULT],
    "call, answer, question": [USER, CALLING, RESULT, ANSWER, USER],
    "call with reasoning": [USER, reasoned(CALLING, PLANTED), RESULT],
    "call with null content": [USER, {**CALLING, "content": None}, RESULT],
    "call with no content": [USER, {"role": "assistant", "tool_calls": [call(1, {})]}, RESULT],
    "arguments as text": [USER, {**CALLING, "tool_calls": [call(1, json.dumps(ARGUMENTS))]}],
    "parallel calls": [
        USER,
        {**ANSWER, "tool_calls": [call(1, ARGUMENTS), call(2, {"area": {"z": False}})]},
        RESULT,
        result(2, "none"),
    ],
}
KWARGS: list[Json] = [
    {},
    {"enable_thinking": False, "thinking": False, "clear_thinking": False},
    {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"},
    {
        "documents": [{"doc_id": 1, "title": PLANTED, "text": PLANTED}],
        "controls": {"citations": True, "length": "short"},
        "builtin_tools": ["browser", "python"],
        "tools_in_user_message": False,
        "model_identity": PLANTED,
    },
]


def templates(folder: Path) -> Iterator[tuple[str, str]]:
    for path in sorted(folder.glob("*.jinja")):
        yield path.name, path.read_text(encoding="utf-8")
    if (settings := folder / "tokenizer_config.json").exists():
        yield str(settings), json.loads(settings.read_text(encoding="utf-8"))["chat_template"]


def jobs(source: str) -> Iterator[tuple[str, Json]]:
    cases = itertools.product(CONVERSATIONS.items(), [None, TOOLS], KWARGS, [True, False])
    for (name, messages), tools, kwargs, prompt in cases:
        job = {
            "template": source,
            "messages": messages,
            "tools": tools,
            "kwargs": kwargs,
            "add_generation_prompt": prompt,
            "special_tokens": SPECIAL_TOKENS,
            "now": int(NOW.timestamp()),
        }
        yield f"{name}, tools={bool(tools)}, {list(kwargs)}, prompt={prompt}", job


@mock.patch("transformers.utils.chat_template_utils.datetime", mock.Mock(now=lambda: NOW))
def reference(job: Json) -> Json:
    try:
        texts, _ = render_jinja_template(
            [job["messages"]],
            tools=job["tools"],
            chat_template=job["template"],
            add_generation_prompt=job["add_generation_prompt"],
            **SPECIAL_TOKENS,
            **job["kwargs"],
        )
    except Exception as error:
        # raise_exception() raises this very class, and jinja2 itself only its subclasses.
        return {"refused" if type(error).__name__ == "TemplateError" else "error": str(error)}
    return {"text": texts[0]}


def fault(expected: Json, got: Json) -> str | None:
    if "error" in expected and "error" in got:
        return None
    if any(got.get(key) != value for key, value in expected.items()):
        return f"expected {expected}, got {got}"
    for found in re.finditer(rb"<\|[^|<>]+\|>", got.get("text", "").encode()):
        start, stop = found.span()
        spans = [(begin, end) for begin, end in got["from_request"] if begin < stop and start < end]
        if found[0].decode() == PLANTED:
            if not any(begin <= start and stop <= end for begin, end in spans):
                return f"the request's token at byte {start} lost its origin: {got}"
        elif spans and found[0] != b"<|im_end|>":
            return f"the template's token at byte {start} is marked as the request's: {got}"
    return None


def compare(driver: Path, name: str, source: str) -> bool:
    cases = list(jobs(source))
    lines = "".join(json.dumps(job) + "\n" for _, job in cases)
    output = subprocess.run([driver], input=lines.encode(), stdout=subprocess.PIPE, check=True)
    answers = [json.loads(line) for line in output.stdout.splitlines()]
    faults = [
        f"  {case}: {found}"
        for (case, job), got in zip(cases, answers, strict=True)
        if (found := fault(reference(job), got))
    ]
    rendered = sum("text" in got for got in answers)
    print(f"{name}: {rendered} rendered, {len(cases) - rendered} refused, {len(faults)} differ")
    for line in faults[:2]:
        print(line)
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--build", type=Path, default=Path("build"))
    arguments = parser.parse_args()
    driver = arguments.build / "tests" / "render_template"
    found = [template for folder in arguments.folders for template in templates(folder)]
    if not found:
        parser.error("no templates found")
    verdicts = [compare(driver, name, source) for name, source in found]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
