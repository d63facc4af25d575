"""Compares /v1/score on a released model with float32 transformers, which scores each whole text.

    python -m tests.compare.score [MODEL]

MODEL is a folder or a hub name, of a model that does not reason. Needs torch and transformers.
LARDER_BUILD names another build folder.
"""

import argparse
import sys
from typing import Any

from tests.e2e.support import serve

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
TOLERANCE = 1e-3
QUESTION = [{"role": "user", "content": "Is Paris in France? Answer Yes or No."}]
TICKET = [{"role": "user", "content": "I was charged twice. Name the department to write to."}]
CASES: list[dict[str, Any]] = [
    {"messages": QUESTION, "choices": ["Yes", "No"]},
    {"messages": TICKET, "choices": ["Billing department", "Technical support", "Sales"]},
    {"prompt": "The capital of France is", "choices": [" Paris", " Lyon", " New York City"]},
    {"prompt": "2 + 2 = ", "choices": ["4", "5", "22"]},
]


def reference_scores(model: str) -> list[list[float]]:
    import torch
    import transformers

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype="float32")

    def score(case: dict[str, Any], choice: str) -> float:
        prompt = case.get("prompt") or tokenizer.apply_chat_template(
            case["messages"], add_generation_prompt=True, tokenize=False
        )
        ids, start = (
            tokenizer(text, add_special_tokens="prompt" in case).input_ids
            for text in (prompt + choice, prompt.removesuffix(" "))
        )
        with torch.no_grad():
            logprobs = network(torch.tensor([ids])).logits[0].log_softmax(-1)
        return sum(float(logprobs[at - 1, ids[at]]) for at in range(len(start), len(ids)))

    return [[score(case, choice) for choice in case["choices"]] for case in CASES]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?", default=GRANITE)
    model = parser.parse_args().model
    with serve(model, "--kv-type", "f32", "--memory", "5G") as server:
        replies = [server.call("/v1/score", case)["choices"] for case in CASES]
    worst = 0.0
    for choices, wanted in zip(replies, reference_scores(model), strict=True):
        for choice, logprob in zip(choices, wanted, strict=True):
            worst = max(worst, abs(choice["logprob"] - logprob))
            print(
                f"{choice['text']!r:22} {choice['probability']:6.1%} {choice['logprob']:10.5f}"
                f" transformers {logprob:10.5f}"
            )
    print(f"the largest difference is {worst:.1e}")
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
