"""What a schema, a pattern or a grammar lets the matcher write, checked by other validators."""

import datetime
import decimal
import enum
import fractions
import ipaddress
import itertools
import json
import random
import re
import subprocess
import uuid
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest

from tests.e2e.support import BIN

DRIVER = BIN.parent / "tests" / "grammar_driver"


def run(*jobs):
    lines = "".join(json.dumps(job) + "\n" for job in jobs)
    output = subprocess.run([DRIVER], input=lines.encode(), stdout=subprocess.PIPE, check=True)
    results = [json.loads(line) for line in output.stdout.splitlines()]
    assert [result for result in results if "failed" in result] == []
    return results


def compiled(**job):
    [result] = run(job)
    assert "refused" not in result, result
    return result


def matched(texts, **job):
    return list(itertools.compress(texts, compiled(texts=texts, **job)["matches"]))


def walks(count=30, **job):
    texts = compiled(walks=count, **job)["walks"]
    assert len(texts) > count // 2
    return texts


def exactly(text):
    """In binary fractions, 0.07 is no multiple of 0.01."""
    return json.loads(text, parse_float=decimal.Decimal)


def is_integer(_, value):
    return (
        not isinstance(value, bool)
        and isinstance(value, int | decimal.Decimal)
        and value == int(value)
    )


Validator = jsonschema.validators.extend(
    jsonschema.Draft202012Validator,
    type_checker=jsonschema.Draft202012Validator.TYPE_CHECKER.redefine("integer", is_integer),
)


def is_valid(schema, text):
    with decimal.localcontext(prec=200):
        return Validator(exactly(json.dumps(schema))).is_valid(exactly(text))


NAMES = ["a", "b", "ab"]
SCALARS = [None, True, False, 0, 1, 2, 6, -3, 0.5, 2.5, "", "a", "ab", "b1", "1", "null", "é\n"]


def random_schema(rng, depth=0):
    """Any keywords beside any others."""

    def inner():
        return random_schema(rng, depth + 1)

    def several():
        return [inner() for _ in range(rng.randint(2, 3))]

    types = ["null", "boolean", "integer", "number", "string", "array", "object"]
    bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    counts = [end + noun for end in ("min", "max") for noun in ("Length", "Items", "Properties")]
    makers = [
        lambda: {"type": rng.choice(types)},
        lambda: {"type": rng.sample(types, 3)},
        lambda: {"enum": rng.sample([*SCALARS, [1], {"a": 1}], 5)},
        lambda: {rng.choice(bounds): rng.choice([-3, 0, 0.5, 2])},
        lambda: {"multipleOf": rng.choice([2, 3, 0.5])},
        lambda: {rng.choice(counts): rng.randint(0, 2)},
        lambda: {"pattern": rng.choice(["^a", "b$", r"\d", "^[ab]*$"])},
        lambda: {"required": rng.sample(NAMES, rng.randint(1, 2))},
        lambda: {"dependentRequired": {rng.choice(NAMES): [rng.choice(NAMES)]}},
        lambda: {"$ref": "#/$defs/tree"},
        lambda: {"properties": {name: inner() for name in rng.sample(NAMES, 2)}},
        lambda: {"properties": {"a": inner()}, "additionalProperties": rng.random() < 0.5},
        lambda: {"patternProperties": {"^a": inner()}, "additionalProperties": inner()},
        lambda: {"dependentSchemas": {rng.choice(NAMES): inner()}},
        lambda: {rng.choice(["items", "contains", "propertyNames", "not"]): inner()},
        lambda: {"contains": inner(), "minContains": rng.randint(0, 2), "maxContains": 2},
        lambda: {"prefixItems": several()},
        lambda: {rng.choice(["allOf", "anyOf", "oneOf"]): several()},
        lambda: {"oneOf": several()},
        lambda: {"if": inner(), "then": inner(), "else": inner()},
    ]
    schema = {}
    for _ in range(rng.randint(1, 3 if depth == 0 else 2)):
        schema |= rng.choice(makers[:10] if depth == 2 else makers[7:] if depth == 0 else makers)()
    if depth == 0:
        schema["$defs"] = {"tree": {"items": {"$ref": "#/$defs/tree"}, "maxItems": 1}}
    return schema


def random_value(rng, depth=0):
    kind = rng.randrange(4 if depth < 2 else 1)
    if kind == 0:
        return rng.choice(SCALARS)
    if kind == 1:
        return [random_value(rng, depth + 1) for _ in range(rng.randint(0, 3))]
    return {name: random_value(rng, depth + 1) for name in rng.sample(NAMES, rng.randint(0, 3))}


SEEDS = range(80)


def test_random_schemas_allow_only_valid_values_and_nearly_all():
    rng = random.Random(0)
    texts = [
        json.dumps(v, ensure_ascii=False) for v in SCALARS + [random_value(rng) for _ in range(40)]
    ]
    schemas = [random_schema(random.Random(seed)) for seed in SEEDS]
    results = run(*({"schema": schema, "texts": texts, "walks": 6} for schema in schemas))
    assert sum("refused" in result for result in results) < len(schemas) / 5
    for schema, result in zip(schemas, results, strict=True):
        if "refused" in result:
            continue
        allowed = list(itertools.compress(texts, result["matches"]))
        assert [t for t in allowed + result["walks"] if not is_valid(schema, t)] == [], schema
        # These keywords are behind the exceptions that docs/structured-output.md lists.
        if not re.search('"(properties|additionalProperties|propertyNames)"', json.dumps(schema)):
            assert allowed == [text for text in texts if is_valid(schema, text)], schema


def test_tagged_arguments_are_valid_as_the_parser_types_them():
    schemas = [random_schema(random.Random(seed)) for seed in SEEDS[::3]]
    schemas = [
        {"properties": {"x": schema}, "required": ["x"], "$defs": schema["$defs"]}
        for schema in schemas
    ] + [schema | {"maxProperties": 3} for schema in schemas]
    results = run(*({"tagged": schema, "walks": 4} for schema in schemas))
    assert sum(len(result.get("walks", [])) for result in results) > 2 * len(schemas)
    for schema, result in zip(schemas, results, strict=True):
        assert [text for text in result.get("walks", []) if not is_valid(schema, text)] == [], (
            schema
        )


@pytest.mark.parametrize(
    ("of", "good", "bad"),
    [
        ({"type": "string"}, ["", '"', "<b>\n</b>", "7"], ["a</a>b"]),
        ({"type": "string", "maxLength": 6}, ["<b>\n</", '"ab"'], ["</a>", "1234567"]),
        ({"type": ["string", "null"]}, ["null", "7", "[x]"], []),
        ({"type": ["string", "integer"], "minimum": 5}, ["7", "3.5", "x"], ["3", " 3"]),
        ({"type": "boolean"}, ["true", "True", "False"], ["None", "null"]),
        ({"enum": [True, None]}, ["True", "None", "null"], ["False"]),
        ({"items": {"type": "object"}, "type": "array"}, ['[{"a": [1, "é"]}, {}]'], ["[1]"]),
        ({"enum": ["1", 2, "x"]}, ['"1"', "2", "x"], ["1", '"x"']),
    ],
)
def test_how_a_tagged_value_is_written(of, good, bad):
    texts = [f"<x>{value}</a>" for value in good + bad]
    assert matched(texts, tagged={"properties": {"x": of}}) == texts[: len(good)]


ZIP = {"properties": {"zip": {"type": "string"}}, "required": ["zip"]}


@pytest.mark.parametrize(
    "schema",
    [
        *({key: [ZIP]} for key in ("oneOf", "anyOf", "allOf")),
        {"$ref": "#/$defs/a%20b", "$defs": {"a b": ZIP}},
        {"additionalProperties": {"type": "string"}, "required": ["zip"]},
        {"patternProperties": {"^z": {"type": "string"}}, "required": ["zip"]},
    ],
)
def test_the_parser_sees_a_string_through_other_keywords(schema):
    narrowed = schema | {
        "maxProperties": 1,
        "not": {"properties": {"zip": {"not": {"const": "90210"}}}},
    }
    assert {json.loads(text)["zip"] for text in walks(4, tagged=narrowed)} == {"90210"}


@pytest.mark.parametrize(
    "keywords",
    [
        {"minimum": 0.25, "maximum": 0.75},
        {"exclusiveMinimum": -1.05, "exclusiveMaximum": 0},
        {"exclusiveMinimum": 0, "maximum": 1e20},
        {"minimum": -12.5, "maximum": -0.125, "multipleOf": 0.25},
        {"multipleOf": 0.07},
        {"multipleOf": 20},
        {"multipleOf": 1.5, "type": "integer", "minimum": -7.5},
        {"not": {"enum": [0, 1.5, -2]}, "maximum": 100},
        {"not": {"type": "integer"}},
    ],
)
def test_numbers(keywords):
    schema = {"type": "number"} | keywords
    texts = [str(decimal.Decimal(n) / d) for n in range(-130, 131) for d in (1, 8, 100)]
    assert matched(texts, schema=schema) == [text for text in texts if is_valid(schema, text)]
    assert [text for text in walks(schema=schema) if not is_valid(schema, text)] == []


def test_no_number_is_rounded_onto_a_bound_that_is_exclusive():
    texts = ["0.9999999999999998", "0.99999999999999999"]
    assert [float(text) < 1 for text in texts] == [True, False]
    assert matched(texts, schema={"exclusiveMaximum": 1}) == texts[:1]


PATTERNS = [
    r"^[A-Z]{3}$",
    r"a+b?|^1",
    r"^(?:a|ab)*?1{2,}$",
    r"^(?=.*\d)(?!.*aa).{2,3}$",
    r"^a(?!b)[^\s\d]*$",
    r"^\D\W?\S$",
    r"(?i)^a[^b]$",
    r"^(?P<x>\x41|\u00e9|[\]\-.])+$",
    r"a{,2}b{$|^$",
    r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$",
]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_patterns_agree_with_python(pattern):
    texts = ["".join(t) for n in range(4) for t in itertools.product("aAb1 .{", repeat=n)]
    assert matched(texts, pattern=pattern) == [t for t in texts if re.fullmatch(pattern, t)]
    assert all(re.fullmatch(pattern, text) for text in walks(pattern=pattern))
    # Beyond ASCII and around line breaks the engines differ, and neither side may be guessed at.
    odd = [json.dumps(t, ensure_ascii=False) for t in ["ABC\n", "٣é.", "a٣", "é\x1c", "1\r", "\n"]]
    for schema in ({"pattern": pattern}, {"not": {"pattern": pattern}}):
        schema |= {"type": "string", "minLength": 1, "maxLength": 5}
        plain = [json.dumps(text) for text in texts]
        result = compiled(schema=schema, texts=plain + odd, walks=20)
        allowed = list(itertools.compress(plain + odd, result["matches"]))
        assert [t for t in allowed if t in plain] == [t for t in plain if is_valid(schema, t)]
        assert all(is_valid(schema, text) for text in allowed + result["walks"])


def test_unicode_categories():
    texts = ["Ωж", "É東", "ωж", "A1", "A"]
    assert matched(texts, pattern=r"\p{Lu}\p{L}+") == texts[:2]


def test_a_date_is_in_the_calendar():
    def exists(text):
        try:
            return bool(datetime.date.fromisoformat(json.loads(text)))
        except ValueError:
            return False

    years = [0, 4, 1900, 2000, 2023, 2024]
    days = itertools.product(years, range(14), [0, 1, 28, 29, 30, 31, 32])
    texts = [f'"{year:04}-{month:02}-{day:02}"' for year, month, day in days]
    assert matched(texts, schema={"format": "date"}) == list(filter(exists, texts))


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date-time", ["2024-02-29T23:59:59.5+01:00"], ["2024-02-29T24:00:00Z", "2024-02-29"]),
        ("time", ["08:30:00Z"], ["08:30:00", "08:60:00Z"]),
        ("duration", ["P1Y2M3DT4H5M6S", "PT90M", "P2W"], ["P", "PT", "P1S", "P1D2Y"]),
        ("email", ["a.b+c@mail.example.org"], ["a..b@example.org", "a@b", "a@b.test"]),
        ("hostname", ["a-1.example.org", "a" * 63], ["-a", "a_b", "a" * 64, "a." * 127 + "a"]),
        ("ipv4", ["10.0.255.1"], ["10.0.256.1", "10.0.01.1", "10.0.1"]),
        ("ipv6", ["::", "1::", "::ffff:1.2.3.4", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2", ":::"]),
        ("uri", ["https://a.org:8/b?c=%20#d", "urn:a:b", "file:///a"], ["a.org", "http://a b"]),
        ("uri-reference", ["../a?b", "#c", "https://a.org"], ["a b", "%"]),
        ("uuid", [str(uuid.UUID(int=7))], [uuid.UUID(int=7).hex]),
        ("byte", ["", "YQ==", "YWI=", "YWJj"], ["YQ", "Y==="]),
        ("password", ["any thing"], []),
    ],
)
def test_formats(name, good, bad):
    texts = [json.dumps(text) for text in good + bad]
    assert matched(texts, schema={"type": "string", "format": name}) == texts[: len(good)]


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    friend: "Dog | None" = None


@pytest.mark.parametrize(
    "annotation",
    [
        datetime.date,
        datetime.datetime,
        datetime.time,
        datetime.timedelta,
        uuid.UUID,
        pydantic.UUID4,
        fractions.Fraction,
        pydantic.HttpUrl,
        pydantic.AnyUrl,
        ipaddress.IPv4Address,
        ipaddress.IPv6Address,
        pydantic.IPvAnyAddress,
        pydantic.Base64Bytes,
        pydantic.constr(pattern=r"^\w+\D$", min_length=3, max_length=5),
        pydantic.confloat(gt=0.1, lt=0.3),
        pydantic.confloat(multiple_of=0.01, ge=0, le=1000),
        tuple[int, str],
        dict[Colour, float],
        set[Colour],
        list[int | str | None],
        Annotated[Cat | Dog, pydantic.Field(discriminator="kind")],
    ],
    ids=lambda annotation: re.sub(r"0x\w+", "", str(annotation))[:60],
)
def test_pydantic_validates_what_its_schema_allows(annotation):
    adapter = pydantic.TypeAdapter(annotation)
    for text in walks(schema=adapter.json_schema()):
        adapter.validate_json(text)


def test_properties_come_in_any_order_and_once():
    schema = {"properties": dict.fromkeys("abc", {"const": 1}), "required": ["b"]}
    orders = [order for n in range(4) for order in itertools.product("abcd", repeat=n)]
    texts = {"{" + ",".join(f'"{name}":1' for name in order) + "}": order for order in orders}
    assert matched(list(texts), schema=schema) == [
        text
        for text, order in texts.items()
        if "b" in order and "d" not in order and len(set(order)) == len(order)
    ]


def test_older_drafts_ignore_what_stands_beside_a_reference():
    short = {"$ref": "#/definitions/text", "maxLength": 1}
    schema = {"definitions": {"text": {"type": "string"}}, "not": short}
    old = {"$schema": "http://json-schema.org/draft-07/schema#"}
    assert matched(['"a"', '"ab"', "1"], schema=schema) == ['"ab"', "1"]
    assert matched(['"a"', '"ab"', "1"], schema=schema | old) == ["1"]


def test_json_may_be_indented():
    value = {"a": [[[[[[[[{"b": [1, {}]}]]]]]]]]}
    texts = [json.dumps(value, indent=indent) for indent in (None, 2, 4, "\t", 100)]
    assert matched(texts, schema={}) == texts[:-1]


def test_a_tagged_union_grows_with_its_options():
    def rules(count):
        options = [
            {"properties": {"is": {"const": i}, f"p{i}": {"type": "string"}}, "required": ["is"]}
            for i in range(count)
        ]
        return compiled(schema={"oneOf": options})["rules"]

    assert rules(60) < 2 * rules(30)


def under(schema):
    return {"schema": {"properties": {"zip": schema}}}


DEPENDENCIES = {f"a{i}": [f"b{i}"] for i in range(12)}


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (under({"pattern": r"(a)\1"}), "'pattern' at #/properties/zip, which has a back-reference"),
        (under({"format": "zip"}), "'format' at #/properties/zip, which names the unknown format"),
        (under({"uniqueItems": True}), "'uniqueItems' at #/properties/zip"),
        (under({"minProperties": 2}), "'minProperties' at #/properties/zip"),
        (under({"multipleOf": 0.12345678987654}), "'multipleOf' at #/properties/zip"),
        (under({"$dynamicRef": "#a"}), "'$dynamicRef' at #/properties/zip"),
        (under({"minLength": "3"}), "'minLength' at #/properties/zip, which is not a count"),
        (under({"dependentRequired": DEPENDENCIES}), "'dependentRequired' at #/properties/zip"),
        ({"schema": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}, "leads back to itself"),
        ({"schema": {"not": {"uniqueItems": True}}}, "'uniqueItems' at #/not"),
        ({"pattern": "ab(c"}, "a group that is not closed at character 4"),
        ({"pattern": "(?<=a)b"}, "look-behind"),
        ({"pattern": "((a{999}){999}){999}"}, "too large an automaton"),
        ({"pattern": "(" * 9999}, "nested too deeply"),
        ({"grammar": "root ::= a"}, "lacks the rule 'a'"),
        ({"grammar": 'a ::= "a"'}, "lacks the rule 'root'"),
        ({"grammar": 'root ::= "a"\nb ::= ("b" }'}, "at line 2, column 12"),
        ({"grammar": 'root ::= b "a" | "c"\nb ::= "x"? root'}, "left recursion in the rule 'root'"),
        ({"grammar": 'root ::= "a" root'}, "allows no value"),
        ({"grammar": "root ::= <[7]>"}, "a token"),
        ({"grammar": "root ::= " + "(" * 9999}, "nested too deeply"),
        ({"grammar": 'start: "a"\n%ignore " "'}, "'%ignore'"),
    ],
)
def test_a_refusal_names_its_cause(job, cause):
    assert cause in run(job)[0]["refused"]


GBNF = r"""
# Each line is a sum.
root ::= (
    sum "\n"  # with its line break
){1,2} end-mark?
sum ::= sum [+-] term |
    term
term ::= [1-9] [0-9]{0,2} | "(" sum ")" | "\"" [^"\x00-\x1F]* "\"" | [ぁ-ゟ]+ | "\u00E9" .
end-mark ::= | "!"
"""
LARK = r"""
// Each line is a sum.
?start: (sum "\n")~1..2 ["!"]
?sum: sum ("+" | "-") term -> operation
    | term
term: "1".."9" DIGIT~0..2 | "(" sum ")" | /"[^"\x00-\x1F]*"/ | /[ぁ-ゟ]+/ | "é" /./s
%import common.DIGIT
"""


@pytest.mark.parametrize("grammar", [GBNF, LARK], ids=["gbnf", "lark"])
def test_a_user_grammar(grammar):
    good = ["1\n", '12-(3+"東")\nあい\n!', "é\n\n"]
    bad = ["1", "1234\n", "1\n2\n3\n", "(1\n", "+1\n", '"\n"\n', "ア\n"]
    assert matched(good + bad, grammar=grammar) == good
    assert all(text.rstrip("!").endswith("\n") for text in walks(grammar=grammar))
