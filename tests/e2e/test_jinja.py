"""The template interpreter against jinja2, set up as transformers sets it up."""

import json
import random
import subprocess
from datetime import datetime
from pathlib import Path

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedEnvironment

from tests.e2e.support import BIN, PATIENCE_S

NOW = datetime(2025, 3, 9, 14, 5, 7)
VARIABLES = {
    "s": " Héllo <wörld> 🙂 ",
    "n": [3, 1, 2, 1],
    "d": {"z": 1, "a": {"b": [None, True, 1.5]}, "items": "é"},
    "people": [{"name": "Bo", "age": 40, "tags": ["x"]}, {"name": "Al", "age": 30, "tags": []}],
    "wide": {f"k{i}": i for i in range(40)},
    "big": 2**64 - 1,
}
LINES = Path(__file__).with_name("jinja_snippets.txt").read_text(encoding="utf-8").split("\n")
SNIPPETS = [line for line in LINES if line and not line.startswith("#")]


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def by_jinja2(source: str, sandbox=ImmutableSandboxedEnvironment) -> str | None:
    """None if it is refused."""
    environment = sandbox(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters |= {"tojson": tojson, "from_json": json.loads}
    try:
        return environment.from_string(source).render(VARIABLES, strftime_now=NOW.strftime)
    except Exception:
        return None


def by_larder(sources: list[str]) -> list[dict]:
    job = {
        "messages": [],
        "tools": None,
        "kwargs": VARIABLES,
        "add_generation_prompt": True,
        "special_tokens": {},
        "now": int(NOW.timestamp()),
    }
    done = subprocess.run(
        [BIN.parent / "tests" / "render_template"],
        input="".join(json.dumps({"template": each, **job}) + "\n" for each in sources).encode(),
        stdout=subprocess.PIPE,
        timeout=PATIENCE_S,
        check=True,
    )
    return [json.loads(line) for line in done.stdout.splitlines()]


def source_of(snippet: str) -> str:
    return snippet.removeprefix("!").replace("¶", "\n").replace("↵", "\r")


@pytest.fixture(scope="module")
def answers() -> dict[str, dict]:
    return dict(zip(SNIPPETS, by_larder([source_of(each) for each in SNIPPETS]), strict=True))


@pytest.mark.parametrize("snippet", SNIPPETS, ids=lambda snippet: snippet[:40])
def test_snippet(snippet, answers):
    expected = by_jinja2(source_of(snippet))
    assert (expected is None) == snippet.startswith("!")
    assert answers[snippet].get("text") == expected, answers[snippet].get("error")


def assert_same(sources: list[str]) -> None:
    got = [answer.get("text") for answer in by_larder(sources)]
    expected = [by_jinja2(source) for source in sources]
    assert sum(text is not None for text in expected) > len(sources) // 4
    assert [each for each in zip(sources, got, expected, strict=True) if each[1] != each[2]] == []


def test_random_white_space():
    rng = random.Random(1)

    def piece() -> str:
        left, right = rng.choices(["", "", "-", "+"], k=2)
        tags = [f"{{%{left} set a = 1 {right}%}}", f"{{#{left} c {right}#}}"]
        tags.append(f"{{{{{left} 1 {right.strip('+')}}}}}")
        return rng.choice([*tags, " ", "\t", "\n", "\n", "\r\n", "\u00a0", "x"])

    assert_same(["".join(piece() for _ in range(10)) for _ in range(400)])


def test_random_expressions():
    rng = random.Random(2)
    atoms = ["0", "2", "-3", "1.5", "true", "none", "nope", "''", "'ab'", "s", "n", "[]", "d.a"]
    operators = ["+", "-", "*", "//", "~", "==", "!=", "<", ">=", "in", "not in", "and", "or"]
    endings = [" | length", " | string", " | list", " | tojson", " | trim", " | d(1)", " | int"]

    def expression(depth: int) -> str:
        if depth == 0:
            return rng.choice(atoms)
        left, right = expression(depth - 1), expression(rng.randrange(depth))
        binary = f"{left} {rng.choice(operators)} {right}"
        ended = f"({left}){rng.choice(endings)}"
        return rng.choice([binary, binary, ended, f"(not {left})", f"({left} if {right})"])

    assert_same([f"{{{{ {expression(2)} }}}}" for _ in range(600)])


def test_lists_change_and_json_is_parsed_as_in_python():
    sources = [
        "{% set l = [1] %}{{ l.append([2]) }}{{ l.extend('ab') }}{{ l.pop() }}{{ [l.pop(0), l] }}",
        "{% set l = [] %}{% for i in n %}{% set _ = l.append(l | length) %}{% endfor %}{{ l }}",
        "{% set q = namespace(l=[1, 2]) %}{% macro m() %}{{ q.l.pop(-2) }}{% endmacro %}{{ m() }}",
        "{% set l = [] %}{{ l.pop() }}",
        "{% set l = (1, 2) %}{{ l.append(3) }}",
        "{{ (d | tojson | from_json).a }}{{ wide | tojson | from_json }}{{ '-1e3' | from_json }}",
        """{{ '{"a": 1, "b": [], "a": "é"}' | from_json }}""",
        "{{ '[1' | from_json }}",
        "{{ '1 2' | from_json }}",
    ]
    expected = [by_jinja2(source, SandboxedEnvironment) for source in sources]
    assert [got.get("text") for got in by_larder(sources)] == expected
    assert expected.count(None) == 4
