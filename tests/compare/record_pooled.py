"""Records what others compute for the tiny embedders and rerankers, in tests/fixtures/pooled.json.

    python -m tests.compare.record_pooled

The reference is sentence-transformers; for Qwen3's rerankers it is transformers, used as their
model card says. Needs torch and sentence-transformers.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from tests.fixtures.pooled import (
    CONTEXT,
    EXPECTED,
    INSTRUCTION,
    LONG,
    MODELS,
    QUERY,
    TEXTS,
    write_pooled,
)

OPENING = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n"
)
CLOSING = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
USUAL_INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"


def judge(folder: Path, is_classifier: bool, instruction: str) -> list[float]:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    loader = AutoModelForSequenceClassification if is_classifier else AutoModelForCausalLM
    model = loader.from_pretrained(folder)
    opening, closing = tokenizer.encode(OPENING), tokenizer.encode(CLOSING)
    scores = []
    for document in TEXTS:
        pair = tokenizer.encode(
            f"<Instruct>: {instruction}\n<Query>: {QUERY}\n<Document>: {document}",
            truncation=True,
            max_length=CONTEXT - len(opening) - len(closing),
        )
        logits = model(torch.tensor([opening + pair + closing])).logits[0]
        if is_classifier:
            scores.append(torch.sigmoid(logits).item())
        else:
            verdicts = logits[-1, tokenizer.convert_tokens_to_ids(["yes", "no"])]
            scores.append(torch.softmax(verdicts, 0)[0].item())
    return scores


def compute(name: str, folder: Path) -> dict[str, Any]:
    model = MODELS[name]
    if model.embeds:
        embedder = SentenceTransformer(str(folder))
        results = {"embeddings": embedder.encode(TEXTS)}
        if model.has_prompts:
            results["query"] = embedder.encode(QUERY, prompt_name="query")
        return results
    if model.is_bert:
        ranker = CrossEncoder(str(folder))
        return {
            "scores": ranker.predict([(QUERY, text) for text in TEXTS]),
            "long_query": ranker.predict([(LONG[:1500], text) for text in TEXTS]),
        }
    return {
        "scores": judge(folder, not model.modules, USUAL_INSTRUCTION),
        "instructed": judge(folder, not model.modules, INSTRUCTION),
    }


def main() -> None:
    torch.set_grad_enabled(False)
    lines = []
    for name in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            results = compute(name, write_pooled(name, Path(folder)))
        rounded = {key: np.round(np.float64(each), 6).tolist() for key, each in results.items()}
        lines.append(f'"{name}":{json.dumps(rounded, separators=(",", ":"))}')
    EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
