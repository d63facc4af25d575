"""lm-eval on local tasks, with no script: the random weights answer."""

import pytest

from tests.clients.stage import KEY

DOCUMENTS = [
    {"question": "The cache holds", "choices": ["experts", "the whole disk", "東京"], "right": 0},
    {"question": "A gateway speaks", "choices": ["in tongues", "HTTP"], "right": 1},
]
CHOOSE = {
    "task": "choose",
    "output_type": "multiple_choice",
    "doc_to_text": "question",
    "doc_to_choice": "choices",
    "doc_to_target": "right",
    "metric_list": [{"metric": "acc"}],
}
GO_ON = {
    "task": "go_on",
    "output_type": "generate_until",
    "doc_to_text": "question",
    "doc_to_target": "{{choices[right]}}",
    "generation_kwargs": {"until": ["\n"], "max_gen_toks": 8},
    "metric_list": [{"metric": "exact_match"}],
}


def complete(stage, **body):
    reply = stage.server.call("/v1/completions", body, Authorization=f"Bearer {KEY}")
    return reply["choices"][0]


def test_log_likelihoods_are_those_of_the_choices_tokens(one_user):
    stage = one_user.stage

    def score(text):
        choice = complete(stage, prompt=text, echo=True, logprobs=0, max_tokens=0)
        return sum(choice["logprobs"]["token_logprobs"][1:])

    for sample, document in zip(one_user.evaluate(CHOOSE, DOCUMENTS), DOCUMENTS, strict=True):
        question = document["question"]
        expected = [score(f"{question} {text}") - score(question) for text in document["choices"]]
        assert [float(value) for value, _ in sample["filtered_resps"]] == pytest.approx(expected)


def test_generations_are_the_greedy_ones(one_user):
    for sample, document in zip(one_user.evaluate(GO_ON, DOCUMENTS), DOCUMENTS, strict=True):
        body = {"prompt": document["question"], "temperature": 0, "max_tokens": 8, "stop": "\n"}
        assert sample["filtered_resps"] == [complete(one_user.stage, **body)["text"]] != [""]
