"""What the Responses protocol has of its own: its kinds of tool, and stored responses."""

import json

import openai
import pytest

from tests.compare.tool_formats import QUESTION, byte_ids
from tests.e2e.scripted import scripted
from tests.e2e.sdks import connect
from tests.fixtures.tool_templates import TEMPLATES

PATCH = '*** Begin\n-"é🙂"\\\n'
NOTHING = {"type": "object", "properties": {}}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": 'start: "*** Begin" LINES'}
CLOCK = {"type": "function", "name": "now", "parameters": NOTHING}
TOOLS = [
    {"type": "web_search"},
    {"type": "custom", "name": "apply_patch", "format": GRAMMAR},
    {"type": "namespace", "name": "clock", "description": "Of time.", "tools": [CLOCK]},
    {"type": "tool_search", "execution": "client", "parameters": NOTHING},
]


def call(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


@pytest.fixture(scope="module")
def script(tool_model):
    keys = ("--api-key", "a", "--api-key", "b")
    with scripted(tool_model, TEMPLATES["hermes"], *keys, key="a") as running:
        yield running


@pytest.fixture
def sdk(script):
    with connect(script.server, "a") as client:
        yield client


def create(sdk, stream, **body):
    if not stream:
        return sdk.responses.create(model="any", **body), []
    events = list(sdk.responses.create(model="any", stream=True, **body))
    return events[-1].response, events


@pytest.mark.parametrize("stream", [False, True])
def test_custom_and_namespaced_tools_are_served(stream, script, sdk):
    script.say(byte_ids(call("apply_patch", {"input": PATCH}) + call("clock.now", {})))
    first, events = create(sdk, stream, input=QUESTION, tools=TOOLS)
    before = script.last_prompt()
    assert "web_search" not in before
    assert all(text in before for text in ("LINES", "Of time.", "clock.now"))
    patch, now = first.output
    assert (patch.type, patch.name, patch.input) == ("custom_tool_call", "apply_patch", PATCH)
    assert (now.type, now.namespace, now.name) == ("function_call", "clock", "now")
    deltas = [e.delta for e in events if e.type == "response.custom_tool_call_input.delta"]
    assert "".join(deltas) == (PATCH if stream else "")

    results = [
        {"type": "custom_tool_call_output", "call_id": patch.call_id, "output": "patched"},
        {"type": "function_call_output", "call_id": now.call_id, "output": "noon"},
    ]
    script.say("Done.")
    create(
        sdk, stream, input=[*QUESTION, *(i.to_dict() for i in first.output), *results], tools=TOOLS
    )
    added = script.last_prompt().removeprefix(before)
    assert json.dumps({"input": PATCH}, ensure_ascii=False) in added
    assert added.index('"clock.now"') < added.index("patched") < added.index("noon")


@pytest.mark.parametrize("stream", [False, True])
def test_tools_that_come_late_leave_the_prompt_a_prefix(stream, script, sdk):
    offer = {"type": "additional_tools", "role": "developer", "tools": TOOLS}
    script.say(call("tool_search", {"query": "mail"}))
    [search] = create(sdk, stream, input=[offer, *QUESTION])[0].output
    assert (search.type, search.arguments) == ("tool_search_call", {"query": "mail"})
    before = script.last_prompt()
    assert before.index("apply_patch") < before.index("Go on.")

    found = [CLOCK | {"name": "send_mail"}]
    output = {"type": "tool_search_output", "call_id": search.call_id, "tools": found}
    later = offer | {"tools": [CLOCK | {"name": "print_page"}]}
    script.say(call("send_mail", {}) + call("print_page", {}))
    second, _ = create(sdk, stream, input=[offer, *QUESTION, search.to_dict(), output, later])
    assert [item.name for item in second.output] == ["send_mail", "print_page"]
    added = script.last_prompt().removeprefix(before)
    assert (added.count("send_mail"), added.count("print_page"), added.count("Go on.")) == (1, 1, 0)


@pytest.mark.parametrize("stream", [False, True])
def test_a_conversation_goes_on_from_a_stored_response(stream, script, sdk):
    script.say("<think>\nHm.\n</think>\n\nOne.")
    first, _ = create(sdk, stream, input="Count.", instructions="Be brief.")
    script.say("Two.")
    second, _ = create(sdk, stream, input="And?", previous_response_id=first.id)
    assert second.previous_response_id == first.id
    by_id = script.last_prompt()
    assert "Be brief." not in by_id
    assert sdk.responses.retrieve(second.id).output_text == "Two."

    asked = [{"role": "user", "content": text} for text in ("Count.", "And?")]
    for items in (
        [item.to_dict() for item in first.output],
        [{"type": "item_reference", "id": item.id} for item in first.output],
    ):
        script.say("Two.")
        create(sdk, stream, input=[asked[0], *items, asked[1]])
        assert script.last_prompt() == by_id

    sdk.responses.delete(first.id)
    script.say("Three.")
    create(sdk, stream, input="More.", previous_response_id=second.id)
    assert script.last_prompt().startswith(by_id + "Two.")


def test_a_response_is_stored_only_if_asked_and_only_for_its_key(script, sdk):
    for _ in range(2):
        script.say("One.")
    kept, unkept = (create(sdk, False, input="Count.", store=store)[0] for store in (True, False))
    reference = [{"type": "item_reference", "id": kept.output[0].id}]
    with connect(script.server, "b") as other:
        for client, body in [
            (sdk, {"input": "And?", "previous_response_id": unkept.id}),
            (other, {"input": "And?", "previous_response_id": kept.id}),
            (other, {"input": reference}),
        ]:
            with pytest.raises(openai.BadRequestError, match="names nothing that is stored"):
                create(client, False, **body)


def test_a_configuration_update_changes_the_effort(script, sdk):
    update = {"type": "configuration_update", "reasoning": {"effort": "low"}}
    script.say("</think>Yes.")
    sdk.responses.create(model="any", input=[*QUESTION, update], reasoning={"effort": "none"})
    assert script.last_prompt().endswith("<think>\n")
    with pytest.raises(openai.BadRequestError, match="tools"):
        sdk.responses.create(model="any", input=[*QUESTION, update | {"tools": {"add": TOOLS}}])
