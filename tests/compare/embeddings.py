"""Holds released models to sentence-transformers, through the OpenAI SDK and /v1/rerank.

    python -m tests.compare.embeddings [--embedder NAME]... [--reranker NAME]...

A name is a folder or a hub name. It fails if a number differs by more than 1e-4. Needs torch and
sentence-transformers.
"""

import argparse
import sys

import numpy as np
import openai
from sentence_transformers import CrossEncoder, SentenceTransformer

from tests.e2e.support import ROOT, serve

TOLERANCE = 1e-4
EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"


def texts() -> list[str]:
    manual = (ROOT / "docs" / "architecture.md").read_text()
    return [
        "How does the cache choose which expert to evict?",
        "",
        " \t\r\n",
        ".",
        "\ufeffNaïve CAFÉ, İstanbul, Straße, ΟΔΟΣ, ﬁnal, e\u0301, a\u200bb\x00c",
        "東京は日本の首都です。서울 Москва القاهرة दिल्ली 🙂👩‍🔬",
        "a title [SEP] an abstract with a [MASK]",
        "x" * 300,
        *(manual[start : start + 1000] for start in range(0, 24000, 1000)),
        manual,
    ]


def check_embedder(name: str) -> float:
    expected = SentenceTransformer(name).encode(texts())
    with serve(name, "--memory", "5G") as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
        found = [
            each.embedding for each in client.embeddings.create(model=name, input=texts()).data
        ]
    return float(np.abs(expected - np.array(found)).max())


def check_reranker(name: str) -> float:
    reference, documents, worst = CrossEncoder(name), texts(), 0.0
    with serve(name, "--memory", "5G") as server:
        for query in (documents[0], documents[5], documents[10]):
            expected = reference.predict([(query, document) for document in documents])
            results = server.call("/v1/rerank", {"query": query, "documents": documents})["results"]
            assert len(results) == len(documents)
            worst = max(worst, *(abs(r["relevance_score"] - expected[r["index"]]) for r in results))
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--embedder", action="append", default=[])
    parser.add_argument("--reranker", action="append", default=[])
    options = parser.parse_args()
    if not options.embedder and not options.reranker:
        options.embedder, options.reranker = [EMBEDDER], [RERANKER]
    differences = {name: check_embedder(name) for name in options.embedder}
    differences |= {name: check_reranker(name) for name in options.reranker}
    for name, difference in differences.items():
        print(f"{name}: the largest difference is {difference:.1e}")
    sys.exit(0 if all(each <= TOLERANCE for each in differences.values()) else 1)


if __name__ == "__main__":
    main()
