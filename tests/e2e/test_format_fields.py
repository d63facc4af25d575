"""The fields by which llama.cpp's and vLLM's clients give an answer its format."""

import json
import re

import pytest

from tests.compare.tool_formats import QUESTION
from tests.e2e.support import serve

SCHEMA = {"type": "object", "properties": {"n": {"enum": [4, 5]}}, "required": ["n"]}
OBJECT = r'\s*\{\s*"n"\s*:\s*[45]\s*\}'
GBNF = 'root ::= "(" item ("," item){0,2} ")"\nitem ::= [a-cé] | "no"'
LIST = r"\(([a-cé]|no)(,([a-cé]|no)){0,2}\)"
PATTERN = r" [A-Z]{2}-\d{3} "


@pytest.fixture(scope="module")
def server(tiny_model):
    with serve(tiny_model, "--log-level", "warning") as running:
        yield running


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"response_format": {"type": "json_object", "schema": SCHEMA}}, OBJECT),
        ({"response_format": {"type": "json_schema", "schema": SCHEMA}}, OBJECT),
        ({"response_format": {"type": "json_object"}, "guided_json": SCHEMA}, OBJECT),
        ({"json_schema": SCHEMA, "grammar": ""}, OBJECT),
        ({"guided_json": json.dumps(SCHEMA)}, OBJECT),
        ({"structured_outputs": {"json": SCHEMA}}, OBJECT),
        ({"json_schema": {"type": "string", "format": "cuid", "pattern": "^c[0-9]$"}}, r'\s*"c\d"'),
        ({"grammar": GBNF}, LIST),
        ({"guided_grammar": "# a comment\r" + GBNF}, LIST),
        ({"structured_outputs": {"grammar": GBNF}}, LIST),
        ({"guided_regex": PATTERN}, PATTERN),
        ({"structured_outputs": {"regex": PATTERN}}, PATTERN),
        ({"guided_choice": ["yes", "yes.", "n|o"]}, r"yes\.?|n\|o"),
        ({"structured_outputs": {"choice": ["yes", "no"]}}, "yes|no"),
    ],
)
def test_a_format_binds_both_completion_routes(fields, pattern, server):
    body = fields | {"n": 4, "seed": 1, "temperature": 5, "max_tokens": 400}
    chats = server.call("/v1/chat/completions", body | {"messages": QUESTION})["choices"]
    texts = server.call("/v1/completions", body | {"prompt": "Go"})["choices"]
    for text in [*(chat["message"]["content"] for chat in chats), *(t["text"] for t in texts)]:
        assert re.fullmatch(pattern, text), text


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"grammar": "root ::= missing"}, ["'grammar'", "missing"]),
        ({"guided_regex": r"(a)\1"}, ["'guided_regex'"]),
        ({"guided_choice": []}, ["'guided_choice'", "empty"]),
        ({"guided_choice": [1]}, ["'guided_choice[0]'", "string"]),
        ({"guided_json": "{"}, ["'guided_json'", "not valid JSON"]),
        ({"guided_regex": "a", "grammar": GBNF}, ["'guided_regex'", "'grammar'"]),
        ({"structured_outputs": {"structural_tag": "{}"}}, ["structural_tag"]),
    ],
)
def test_a_bad_format_is_named(fields, words, server):
    with server.open("/v1/chat/completions", {"messages": QUESTION} | fields) as reply:
        message = json.load(reply)["error"]["message"]
    assert reply.status == 400
    assert all(word in message for word in words), message
