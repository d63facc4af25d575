"""Compares a built-in chat template with the vendor's own, for the files that lack the vendor's.

    python -m tests.compare.vendor_templates gpt_oss PATH/chat_template.jinja
    python -m tests.compare.vendor_templates glm4_moe_lite PATH/chat_template.jinja

Both render seeded conversations as the gateway adapts them, and the bytes must be the same.
--record writes the vendor's prompts for SAMPLES, which the end-to-end tests expect.
"""

import argparse
import json
import random
import sys
from pathlib import Path

from tests.compare.encoders import PROMPTS, SAMPLES, Conversations, Json, misplaced, render


def schema(rng: random.Random, depth: int = 0) -> Json:
    kinds = ["string", "integer", "number", "boolean", "null", "enum", "types", "anyOf"]
    kind = rng.choice(kinds + (["array", "object", "oneOf"] * 2 if depth < 3 else []))
    result: Json = {"type": kind}
    if kind == "enum":
        result = {"type": "string", "enum": ["on", "off"]}
    elif kind == "types":
        result = {"type": ["string", "null"]}
    elif kind in ("oneOf", "anyOf"):
        result = {kind: [schema(rng, depth + 2) for _ in range(rng.randint(1, 2))]}
    elif kind == "array":
        result["items"] = schema(rng, depth + 1)
    elif kind == "object":
        result = parameters(rng, depth + 1)
    extras = {"description": "What it is", "default": "on", "nullable": True}
    return result | {key: value for key, value in extras.items() if rng.random() < 0.3}


def parameters(rng: random.Random, depth: int = 0) -> Json:
    properties = {name: schema(rng, depth) for name in "abc"[: rng.randint(0, 3)]}
    return {"type": "object", "properties": properties, "required": ["a"]}


def job(seed: int) -> Json:
    conversations = Conversations("kimi_k3", seed)  # whose options are the widest
    asked, rng = conversations.job(), conversations.rng
    for tool in asked["tools"] or []:
        tool["function"]["parameters"] = parameters(rng)
    for message in asked["messages"]:
        # GLM's template cuts an answer there, where it has no reasoning.
        message["content"] = message["content"].replace("</think>", "")
    if "thinking" in asked["kwargs"]:
        asked["kwargs"]["enable_thinking"] = asked["kwargs"].pop("thinking")
    return asked | {"adapt": True, "keeps_reasoning": rng.random() < 0.2}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("family", choices=["gpt_oss", "glm4_moe_lite"])
    parser.add_argument("template", type=Path)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--record", action="store_true")
    given = parser.parse_args()
    driver = given.build / "tests/render_template"
    vendors = {"template": given.template.read_text(encoding="utf-8")}
    if given.record:
        prompts = json.loads(PROMPTS.read_bytes())
        rendered = render(driver, given.family, [asked | vendors for asked in SAMPLES])
        prompts[given.family] = [one["text"] for one in rendered]
        PROMPTS.write_text(json.dumps(prompts, indent=1, ensure_ascii=False) + "\n", "utf-8")
    jobs = [job(seed) for seed in range(given.count)]
    ours = render(driver, given.family, jobs)
    theirs = render(driver, given.family, [asked | vendors for asked in jobs])
    pairs = [pair for pair in zip(ours, theirs, strict=True) if "text" in pair[1]]
    faults = [
        f"expected {expected['text']!r}, got {got}"
        for got, expected in pairs
        if got.get("text") != expected["text"] or misplaced(got)
    ]
    summary = f"{given.family}: the vendor's renders {len(pairs)}, and {len(faults)} differ"
    print(summary, *faults[:2], sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
