"""A schema binds even a random model."""

import datetime
import json
import os
import random
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import pydantic
import pytest

from tests.compare.tool_formats import QUESTION, byte_ids
from tests.e2e.continuity import swap
from tests.e2e.sdks import connect, connect_anthropic
from tests.e2e.support import serve
from tests.fixtures.tokenizer import VOCABULARY
from tests.fixtures.tool_templates import CONTROL_TOKENS, TEMPLATES

# Or a random model would hardly ever end a string or a list.
HURRY = dict.fromkeys(map(str, [1, *byte_ids('"]},')]), 5)


class Pet(pydantic.BaseModel):
    kind: Literal["cat", "dog"]
    name: str = pydantic.Field(min_length=1, max_length=6)
    age: int = pydantic.Field(ge=0, lt=30)
    born: datetime.date
    friend: "Pet | None"


def random_schema(rng, depth=0):
    def bounds(noun):
        least = rng.randint(0, 3)
        both = {f"min{noun}": least, f"max{noun}": least + rng.randint(0, 3)}
        return dict(rng.sample(list(both.items()), rng.randint(0, 2)))

    def inner():
        return random_schema(rng, depth + 1)

    low = rng.randint(-1200, 1200)
    high = low + rng.choice([2, 15, 3000])
    names = rng.sample(["a", "ab", "é", 'q"', "b c", "z"], rng.randint(0, 4))
    makers = [
        lambda: {"type": "string"} | bounds("Length"),
        lambda: {"type": rng.choice(["integer", "number", "boolean", "null", ["string", "null"]])},
        lambda: {
            "type": rng.choice(["integer", "number"]),
            rng.choice(["minimum", "exclusiveMinimum"]): low,
            rng.choice(["maximum", "exclusiveMaximum"]): high,
        },
        lambda: {"enum": rng.sample([1, 12, "1", "red", "re\n", None, [1], {"k": 2.5}], 3)},
        lambda: {"const": "東京"},
        lambda: {"anyOf": [{"$ref": "#/$defs/tree"}, {"type": "null"}]},
        lambda: {"type": "array", "items": inner()} | bounds("Items"),
        lambda: {"type": "array", "prefixItems": [inner(), inner()], "items": False, "minItems": 2},
        lambda: {"anyOf": [inner(), inner()]},
        lambda: {"type": "object", "additionalProperties": inner(), "maxProperties": 2},
        lambda: {
            "type": "object",
            "properties": {name: inner() for name in names},
            "required": [name for name in names if rng.random() < 0.6],
            "additionalProperties": False,
        },
    ]
    return rng.choice(makers[:6] if depth > 2 else makers[5:] if depth == 0 else makers)()


def shaped(schema, **more):
    response_format = {
        "type": "json_schema",
        "json_schema": {"name": "s", "schema": schema, "strict": True},
    }
    return {
        "messages": QUESTION,
        "response_format": response_format,
        "logit_bias": HURRY,
        "seed": 1,
    } | more


@pytest.fixture(scope="module")
def server(tool_model):
    with serve(tool_model, "--parallel", "8", "--log-level", "warning") as running:
        yield running


def answer(server, body):
    choice = server.call("/v1/chat/completions", body)["choices"][0]
    assert choice["finish_reason"] == "stop"
    return choice["message"]["content"]


def test_generated_schemas_give_only_valid_output(server):
    tree = {
        "type": "object",
        "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 2}},
        "required": ["kids"],
    }

    def check(seed):
        schema = random_schema(random.Random(seed)) | {"$defs": {"tree": tree}}
        text = answer(server, shaped(schema, seed=seed, temperature=1.5))
        jsonschema.validate(json.loads(text), schema)
        return text

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(check, range(200)))) > 120


def test_each_sdk_parses_a_reply_with_pydantic(server):
    ask = {"model": "any", "extra_body": {"logit_bias": HURRY, "seed": 2}}
    with connect(server) as sdk, connect_anthropic(server) as claude:
        chat = sdk.chat.completions.parse(**ask, messages=QUESTION, response_format=Pet)
        response = sdk.responses.parse(**ask, input=QUESTION, text_format=Pet)
        assert isinstance(chat.choices[0].message.parsed, Pet)
        assert response.output_parsed == chat.choices[0].message.parsed

        # Anthropic's SDK moves bounds out of the schema, into its descriptions.
        class Choice(pydantic.BaseModel):
            kind: Literal["cat", "dog"]
            tame: bool

        message = claude.messages.parse(
            **ask, messages=QUESTION, max_tokens=500, output_format=Choice
        )
        assert isinstance(message.parsed_output, Choice)


TAGGED = [{"properties": {"is": {"const": tag}}, "required": ["is"]} for tag in "ab"]


@pytest.mark.parametrize(
    ("schema", "texts"),
    [
        ({"const": "a", "enum": ["a"], "type": "string"}, {'"a"'}),
        ({"const": 1, "nullable": True}, {"1", "null"}),
        ({"anyOf": [{"not": {}}, {"const": 2}]}, {"2"}),
        ({"oneOf": TAGGED}, {'{"is":"a"}', '{"is":"b"}'}),
    ],
)
def test_what_pydantic_and_zod_write_is_enforced(schema, texts, server):
    answers = (answer(server, shaped(schema, seed=seed, temperature=50)) for seed in range(20))
    assert {"".join(text.split()) for text in answers} == texts


def test_json_object(server):
    body = shaped({}) | {"response_format": {"type": "json_object"}}
    assert all(
        isinstance(json.loads(answer(server, body | {"seed": seed})), dict) for seed in range(8)
    )


def lax(schema, **more):
    body = shaped(schema, **more)
    del body["response_format"]["json_schema"]["strict"]
    return body


@pytest.mark.parametrize(
    ("schema", "holds"),
    [
        ({"type": "string", "pattern": "^[A-Z]{3}$"}, re.compile("[A-Z]{3}").fullmatch),
        ({"type": "string", "format": "date"}, datetime.date.fromisoformat),
        ({"type": "integer", "multipleOf": 7}, lambda value: value % 7 == 0),
        ({"type": "number", "minimum": 0.25, "maximum": 0.75}, lambda value: 0.25 <= value <= 0.75),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, lambda value: value % 1 != 0),
    ],
)
def test_a_schema_binds_without_strict(schema, holds, server):
    values = {json.loads(answer(server, lax(schema, seed=i, temperature=5))) for i in range(8)}
    assert len(values) > 2
    assert all(map(holds, values))


def test_a_union_of_objects_that_start_alike(server):
    title = {"type": "string", "minLength": 150, "maxLength": 200}
    options = [
        {
            "type": "object",
            "properties": {"title": title, f"field{i}": {"type": "boolean"}},
            "required": ["title", f"field{i}"],
        }
        for i in range(10)
    ]
    for seed in range(3):
        text = answer(server, shaped({"anyOf": options}, seed=seed))
        jsonschema.validate(json.loads(text), {"anyOf": options})


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"properties": {"tags": {"uniqueItems": True}}}, "'uniqueItems' at #/properties/tags"),
        ({"$ref": "#"}, "leads back to itself"),
        ({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "allows no value"),
        ({"type": "string", "minLength": 3, "maxLength": 2}, "allows no value"),
        (
            {
                "properties": {
                    "age": {"type": "integer"},
                    "home": {
                        "properties": {"zip": {"type": "integer", "minimum": 5, "maximum": 4}},
                        "required": ["zip"],
                    },
                },
                "required": ["age", "home"],
            },
            "allows no value for the required property 'home.zip'",
        ),
        ({"$ref": "https://example.org/s.json"}, "points to no part"),
        ({"type": "text"}, "a type that JSON lacks"),
        ({"type": "array", "items": 5}, "in place of a schema"),
        (
            {"enum": [10**6 * letter for letter in "abc"]},
            "bytes of names",
        ),
        ({"enum": list(range(110_000))}, "more than 100000 rules"),
    ],
)
def test_a_bad_schema_is_refused(schema, cause, server):
    with server.open("/v1/chat/completions", lax(schema)) as reply:
        assert reply.status == 400
        assert cause in json.load(reply)["error"]["message"]


@pytest.mark.parametrize("event", ["swap", "kill"])
def test_a_bound_answer_outlasts_its_compute_service(event, server):
    body = shaped({"type": "string", "minLength": 600, "maxLength": 600})
    expected = answer(server, body)
    assert len(json.loads(expected)) == 600
    chunks = server.stream("/v1/chat/completions", body)
    first = [next(chunks) for _ in range(5)]
    if event == "swap":
        assert swap(server).returncode == 0
    else:
        os.kill(server.pid("compute"), signal.SIGKILL)
    assert (
        "".join(chunk["choices"][0]["delta"]["content"] for chunk in [*first, *chunks]) == expected
    )


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_forced_call_fits_its_schema(name, tool_model, tmp_path):
    properties = {
        "kind": {"enum": ["cat", "7"]},
        "name": {"type": "string", "minLength": 2, "maxLength": 5},
        "sizes": {
            "type": "array",
            "items": {"type": "integer", "minimum": 1, "maximum": 9},
            "maxItems": 2,
        },
    }
    parameters = {"type": "object", "properties": properties, "required": ["kind", "name"]}
    tools = [
        {
            "type": "function",
            "function": {"name": function, "parameters": parameters, "strict": True},
        }
        for function in ("feed", "walk")
    ]
    (tmp_path / "chat.jinja").write_text(TEMPLATES[name], encoding="utf-8")
    with serve(tool_model, "--chat-template", tmp_path / "chat.jinja") as server:
        [closer] = server.call("/tokenize", {"content": "</think>"})["tokens"]
        # It ends its reasoning, and its answer, as soon as it may. In Harmony it starts none.
        bias = {"1": 100, str(closer): 30, str(byte_ids("c")[0]): 30 if name == "harmony" else 0}
        # As one token, a further call would be far likelier than the end, which is spelt out.
        bias |= {
            str(VOCABULARY + i): -100 for i, text in enumerate(CONTROL_TOKENS) if "begin" in text
        }
        for seed, choice in enumerate(
            ["required", {"type": "function", "function": {"name": "walk"}}]
        ):
            body = {"messages": QUESTION, "tools": tools, "tool_choice": choice, "seed": seed}
            body |= {"max_tokens": 600, "reasoning_effort": "low", "logit_bias": bias}
            reply = server.call("/v1/chat/completions", body)["choices"][0]
            assert reply["finish_reason"] == "tool_calls", reply
            for call in reply["message"]["tool_calls"]:
                assert call["function"]["name"] in (["walk"] if seed else ["feed", "walk"])
                jsonschema.validate(json.loads(call["function"]["arguments"]), parameters)
