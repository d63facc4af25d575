"""Times what a grammar adds to a token, on a real vocabulary and real text.

    python -m tests.compare.matcher VOCABULARY

VOCABULARY is a tiktoken file, such as Qwen's. The answers repeat two fixed texts.
"""

import argparse
import base64
import json
import subprocess
from pathlib import Path
from statistics import median

import tiktoken

from tests.e2e.support import BIN, Json
from tests.fixtures.tokenizer import SPLIT

ROUNDS = 5
STRING: Json = {"type": "string"}
PROSE = """\
The ferry leaves the north pier at 7:40, unless the wind is above 25 knots. In winter it carries
mostly post, diesel and schoolchildren; in summer, walkers who have read about the "singing" caves.
Nobody on the island calls them that. The shop (open Tuesday to Saturday) sells bread, rope, stamps
and three kinds of tinned fish, and its owner also reads the rain gauge for the weather office.

Why did people settle there at all? The soil is thin, but the harbour is deep and never freezes.
A census from 1891 counts 412 inhabitants, 38 boats and one café. Today there are fewer than ninety,
and the council pays any teacher who stays a second year: so far, only two have claimed the money.

"""
CODE = """\
// Returns the index of the first value that is not less than `wanted`.
std::size_t lower_bound(std::span<const int> values, int wanted) {
  std::size_t low = 0, high = values.size();
  while (low < high) {
    const std::size_t middle = low + (high - low) / 2;
    if (values[middle] < wanted) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

"""


def record(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def cases() -> dict[str, tuple[Json, str]]:
    prose, code = ((10 * text)[:3000] for text in (PROSE, CODE))
    words = [word for word in prose.split() if word.isascii() and word.isalpha()]
    titled = [
        record(title=STRING | {"maxLength": 200}, **{f"kind_{i}": {"type": "integer"}})
        for i in range(10)
    ]
    person = record(
        name=STRING | {"pattern": "^[A-Za-z ]{1,60}$"},
        born=STRING | {"format": "date"},
        share={"type": "number", "minimum": 0.25, "maximum": 0.75},
    )
    people = [
        {"born": f"19{50 + i}-03-1{i % 10}", "name": " ".join(words[i : i + 3]), "share": 0.5}
        for i in range(20)
    ]
    unions = [{"title": " ".join(words[i : i + 20]), f"kind_{i}": i} for i in range(10)]
    tools = {f"tool_{i}": record(path=STRING, text=STRING) for i in range(40)}
    call = (
        f"<think>{prose[:1000]}</think>\n\n<tool_call>\n<function=tool_7>\n<parameter=path>\na.cc\n"
        f"</parameter>\n<parameter=text>\n{code}\n</parameter>\n</function>\n</tool_call>"
    )
    agent = {"signs": "<function=<parameter=</think>", "tools": tools}

    def valued(schema: Json, value: object) -> tuple[Json, str]:
        return {"schema": schema}, json.dumps(value, ensure_ascii=False)

    return {
        "a string": valued(STRING, prose),
        "a string of bounded length": valued(STRING | {"maxLength": 5000}, prose),
        "objects with a pattern, a date and bounds": valued({"items": person}, people),
        "a union of ten that start alike": valued({"items": {"anyOf": titled}}, unions),
        "reasoning and a call, of 40 tools": (agent, call),
        "the same, strict": (agent | {"strict": True}, call),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("vocabulary", type=Path)
    lines = parser.parse_args().vocabulary.read_text().splitlines()
    tokens = [base64.b64decode(line.split()[0]) for line in lines]
    ranks = {token: rank for rank, token in enumerate(tokens)}
    encoding = tiktoken.Encoding("given", pat_str=SPLIT, mergeable_ranks=ranks, special_tokens={})
    jobs = {name: job | {"answer": encoding.encode(text)} for name, (job, text) in cases().items()}
    given = {"tokens": [list(token) for token in tokens], "cases": ROUNDS * list(jobs.values())}
    output = subprocess.check_output(
        [BIN.parent / "tests/time_masks"], input=json.dumps(given), text=True
    )
    times = [[float(word) for word in line.split()] for line in output.splitlines()]
    for i, (name, job) in enumerate(jobs.items()):
        mean, longest = (
            median(column) / 1000 for column in zip(*times[i :: len(jobs)], strict=True)
        )
        print(f"{name}: {len(job['answer'])} tokens, {mean:.3f} ms each, at most {longest:.1f} ms")


if __name__ == "__main__":
    main()
