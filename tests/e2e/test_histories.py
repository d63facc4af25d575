"""All of a conversation reaches the model, once and in its place, whatever the template."""

import json
import re

import pytest

from tests.compare import histories
from tests.compare.histories import tool
from tests.e2e.scripted import scripted
from tests.e2e.support import BIN
from tests.fixtures import quirky_templates as quirky
from tests.fixtures.tool_templates import BUILT_IN, TEMPLATES

DRIVER = BIN.parent / "tests/render_template"
ALL = quirky.QUIRKY | BUILT_IN | {name: TEMPLATES[name] for name in ("hermes", "harmony")}
TOOLS = [tool("price"), tool("ToolSearch")]
LATE = tool("stock", "Counts it.", defer_loading=True)


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls, content="", **more):
    return say("assistant", content, tool_calls=list(calls), **more)


def result(call_id, content, **more):
    return say("tool", content, tool_call_id=call_id, **more)


SYSTEM, USER, ANSWER = say("system", "Be brief."), say("user", "Hi"), say("assistant", "Hello")
FRENCH = say("system", "Answer in French.")
PRICE, STOCK = call("A", "price", {"key": "apple"}), call("B", "stock", {"key": "pear"})
LOOP = [USER, calling(PRICE, reasoning_content="Hm."), result("A", "3")]
LOADING = [USER, calling(call("A", "ToolSearch", {})), result("A", "", tool_references=["stock"])]


def answer(source, messages, **job):
    return histories.render(DRIVER, source, [{"messages": messages, **job}])[0]


def prompt(source, messages, **job):
    got = answer(source, messages, **job)
    assert "text" in got, got
    return got["text"]


def trusted(got):
    """The prompt without the bytes in which no control token is recognised."""
    text = bytearray(got["text"].encode())
    for begin, end in reversed(got["from_request"]):
        text[begin:end] = b"_"
    return text.decode()


@pytest.mark.parametrize("name", ALL)
def test_every_part_is_shown_once_and_a_prompt_stays_a_prefix(name):
    assert list(histories.faults(DRIVER, ALL[name], longest=2, drawn=12))[:1] == []


def test_the_check_finds_what_an_unadapted_template_does(monkeypatch):
    render = histories.render
    monkeypatch.setattr(
        histories, "render", lambda d, s, jobs: render(d, s, [j | {"adapt": False} for j in jobs])
    )
    found = "".join(histories.faults(DRIVER, quirky.CHANNELS, longest=2, drawn=12))
    assert "expected ['@system" in found
    assert "got none" in found


def test_a_later_system_message_is_in_its_place():
    chat = [SYSTEM, USER, ANSWER, FRENCH, USER]
    assert prompt(quirky.CHANNELS, chat).endswith(
        "Hello<|end|><|start|>user<|message|>Answer in French.\n\nHi<|end|><|start|>assistant"
    )
    assert prompt(quirky.GATHERING, chat) == (
        "Be brief.;<user>Hi<assistant>Hello</><user>Answer in French.\n\nHi<assistant></think>"
    )
    assert "<system>Answer in French.</><user>Hi" in prompt(quirky.BARE, chat)


def test_a_later_system_message_does_not_cost_a_loop_its_reasoning():
    before = prompt(quirky.NEEDS_QUESTION, LOOP, add_generation_prompt=False)
    assert "Hm." in before
    assert prompt(quirky.NEEDS_QUESTION, [*LOOP, FRENCH], add_generation_prompt=False) == (
        before.removesuffix("</>") + "\n\n<system>\nAnswer in French.\n</system></>"
    )


def test_a_system_message_starts_the_first_question_if_it_would_move_or_be_refused():
    chat = [SYSTEM, USER, ANSWER, USER]
    assert (
        prompt(quirky.ALTERNATING, chat) == "[INST]Be brief.\n\nHi[/INST]Hello</s>[INST]Hi[/INST]"
    )
    assert prompt(quirky.TWO_ROLES, chat).startswith("<user>Be brief.\n\nHi</><assistant>Hello")


@pytest.mark.parametrize("ids", ["BA", [None, "A"], ["B", "unknown"]])
def test_results_come_in_their_calls_order_with_names(ids):
    named = quirky.BARE.replace("{{ m.content }}", "{{ m.name }}:{{ m.content }}")
    chat = [USER, calling(PRICE, STOCK), result(ids[0], "9"), FRENCH, result(ids[1], "3")]
    assert "<tool>price:3</><tool>stock:9</><system>" in prompt(named, chat)


def test_a_call_without_a_result_does_not_take_anothers():
    assert prompt(quirky.QUEUEING, [USER, calling(PRICE, STOCK), result("B", "9")]).endswith(
        "<tool>Return of functions.price:0: [no result]</>"
        "<tool>Return of functions.stock:1: 9</><assistant>"
    )


def test_a_result_without_a_call_is_not_labelled_as_anothers():
    assert prompt(quirky.CHANNELS, [*LOOP, result("gone", "9")]).endswith(
        '"3"<|end|><|start|>user<|message|><tool_response>\n9\n</tool_response><|end|>'
        "<|start|>assistant"
    )


def test_tools_are_offered_in_the_makers_words():
    got = answer(quirky.GATHERING, [SYSTEM, USER], tools=TOOLS[:1])
    schema = json.dumps(TOOLS[0]["function"]["parameters"])
    assert got["text"].startswith(
        "Be brief.\n\n## Tools\nYou have access to the following tools:\n\n### price\n"
        f"Description: Does it.\n\nParameters: {schema}\n\nIMPORTANT: ALWAYS adhere to this"
    )
    assert "### _\nDescription: _\n" in trusted(got)
    assert "<｜tool▁call▁begin｜>tool_call_name<｜tool▁sep｜>" in trusted(got)
    function = json.dumps(TOOLS[0]["function"], indent=4)
    assert f"functions available:\n\n- `price`:\n```json\n{function}\n```" in prompt(
        "{# ```json #}" + quirky.GATHERING, [USER], tools=TOOLS[:1]
    )


def test_a_model_that_knows_no_tools_is_taught_them():
    shown = prompt(quirky.TWO_ROLES, LOOP, tools=TOOLS[:1])
    assert shown.startswith('<user># Tools\n\nYou can call these functions:\n\n{"name": "price"')
    assert shown.endswith(
        'To call one, write:\n<tool_call>\n{"name": "NAME", "arguments": {"PARAMETER": "VALUE"}}\n'
        '</tool_call>\n\nHi</><assistant><tool_call>\n{"name": "price", "arguments": {"key": '
        '"apple"}}\n</tool_call></><user><tool_response>\n3\n</tool_response></><assistant>'
    )


def test_a_call_is_shown_without_content_and_with_arguments_as_text():
    assert (
        "<assistant>Wait.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>price"
        '<｜tool▁sep｜>{"key": "apple"}'
    ) in prompt(quirky.GATHERING, [USER, calling(PRICE, content="Wait."), result("A", "3")])


def test_a_call_is_written_for_a_template_that_shows_none():
    planted = call("B", "<|tool_call|>", {"key": "<|tool_call|>"})
    got = answer(quirky.NO_CALLS, [USER, calling(PRICE, planted, content="Wait.")])
    assert (
        '<assistant>Wait.<|tool_call|>[{"name": "price", "arguments": {"key": "apple"}}, {"name"'
    ) in got["text"]
    assert trusted(got).count("<|tool_call|>") == 1


@pytest.mark.parametrize("name", sorted(set(TEMPLATES) - {"harmony", "mistral", "llama-3"}))
def test_written_calls_are_as_the_formats_template_writes_them(name):
    chat = [USER, calling(PRICE, call("B", "stock", {"n": 2, "all": [True]}))]
    blind = TEMPLATES[name].replace("{% if m.tool_calls %}", "{% if false %}")
    own, written = (prompt(source, chat) for source in (TEMPLATES[name], blind))
    assert re.sub(r"assistant\s+", "assistant\n", own) == written


def test_each_call_gets_a_turn_where_a_template_shows_one():
    chat = [USER, calling(PRICE, STOCK, content="Wait."), result("B", "9"), result("A", "3")]
    assert prompt(quirky.ONE_CALL, chat) == (
        '<user>Hi</><assistant>Wait.<|python_tag|>{"name": "price", "arguments": {"key": "apple"}}'
        '</><ipython>3</><assistant>{"name": "stock", "arguments": {"key": "pear"}}</>'
        "<ipython>9</><assistant>"
    )
    labels = re.findall(
        r'<\|start\|>functions\.(\w+)<\|message\|>"(.)', prompt(quirky.CHANNELS, chat)
    )
    assert labels == [("price", "3"), ("stock", "9")]


def test_a_turn_keeps_its_reasoning_beside_text_and_a_call():
    chat = [USER, calling(PRICE, content="Wait.", reasoning_content="Hm."), result("A", "3")]
    assert (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>"
        "Wait.<|end|><|start|>assistant to=functions.price"
    ) in prompt(quirky.CHANNELS, chat)


@pytest.mark.parametrize("source", [quirky.NEEDS_QUESTION, quirky.ONE_CALL])
def test_a_history_without_a_question_is_served(source):
    shown = prompt(source, [SYSTEM, *LOOP[1:]], tools=TOOLS)
    assert re.search(r"Be brief\.</><user>(<tool>.*</tool>)?</><assistant>.*apple", shown, re.S)


def test_ids_are_ones_that_the_template_takes():
    chat = [USER, calling(call("call_0123456789abcdef", "price", {}), call("abcDEF123", "f", {}))]
    chat += [result("abcDEF123", "9"), result("call_0123456789abcdef", "3")]
    ids = re.findall(r"#([a-zA-Z0-9]{9})\b", prompt(quirky.ALTERNATING, chat))
    assert ids == 2 * [ids[0], "abcDEF123"]


def test_equal_questions_do_not_repeat_the_tools():
    last = "{% if m == messages[-1] %}" + quirky.TOOLS + "{% endif %}{{ m.content }}"
    source = quirky.BARE.replace("{{ m.content }}", last)
    assert prompt(source, [USER, ANSWER, USER], tools=TOOLS).count("ToolSearch") == 1


def test_calls_are_written_if_a_template_opens_only_the_first():
    opener = "<｜tool▁calls▁begin｜>"
    source = quirky.GATHERING.replace(opener, f"{{{{ '{opener}' if loop.index < 3 else '' }}}}")
    assert prompt(source, LOOP + LOOP[1:]).count(opener) == 2


def test_a_schema_does_not_trip_the_template():
    properties = {"n": {"type": "integer", "enum": [1, 2], "default": 1}}
    tools = [tool("pick", parameters={"properties": properties}), {"function": {"name": "now"}}]
    assert prompt(quirky.CHANNELS, [USER], tools=tools).startswith(
        "// Does it. type pick(n = 1)//  type now<|start|>"
    )


def test_arguments_that_were_cut_off_are_shown():
    chat = [USER, calling(call("A", "save", '{"path": "a.t')), USER]
    assert '<arg_key>arguments</arg_key><arg_value>{"path": "a.t<' in prompt(quirky.DEFERRING, chat)
    assert 'save<｜tool▁sep｜>{"path": "a.t<' in prompt(quirky.GATHERING, chat)


def test_markers_in_an_answer_stay_text_and_inline_reasoning_is_the_templates():
    for given, shown in [
        ("a</think>b", "a</think>b"),
        ("<think>a</think>b</think>c", "b</think>c"),
    ]:
        got = answer(quirky.GATHERING, [USER, say("assistant", given), USER])
        assert f"<assistant>{shown}</>" in got["text"]
        assert "<assistant>_</>" in trusted(got)
    only_reasoning = [USER, say("assistant", "<think>a</think>"), USER]
    assert "<assistant></>" in prompt(quirky.GATHERING, only_reasoning)


@pytest.mark.parametrize(
    ("source", "loaded"),
    [
        (quirky.DEFERRING, "<tool><loaded>stock: Counts it.</loaded></>"),
        (quirky.NO_CALLS, '<tool>This function can now be called:\n{"name": "stock", '),
    ],
)
def test_a_deferred_tool_stands_where_it_is_loaded(source, loaded):
    top = prompt(source, [USER], tools=TOOLS)
    assert prompt(source, [USER], tools=[LATE, *TOOLS]) == top
    shown = prompt(source, LOADING + LOADING[1:], tools=[LATE, *TOOLS])
    assert shown.startswith(top)
    assert loaded in shown
    assert shown.count("Counts it.") == 1


def test_a_deferred_tool_that_nothing_can_load_is_offered():
    assert "Counts it." in prompt(quirky.DEFERRING, [USER], tools=[TOOLS[0], LATE])


@pytest.mark.parametrize(
    ("source", "explicit"),
    [
        (quirky.DEFERRING, {"clear_thinking": True}),
        (quirky.NEEDS_QUESTION, {"preserve_thinking": False}),
        (BUILT_IN["deepseek_v4"], {"drop_thinking": True}),
    ],
    ids=["clear", "preserve", "drop"],
)
def test_reasoning_is_kept_on_request(source, explicit):
    chat = [*LOOP, ANSWER, USER]
    assert "Hm." not in prompt(source, chat)
    assert "Hm." in prompt(source, chat, keeps_reasoning=True)
    assert "Hm." not in prompt(source, chat, keeps_reasoning=True, kwargs=explicit)


def test_a_part_that_the_probes_did_not_foresee_is_not_lost_in_silence():
    forgetful = quirky.BARE.replace("in messages", "in messages[-8:]")
    chat = [say("user", "The first"), *4 * [ANSWER, USER]]
    assert answer(forgetful, chat)["error"].endswith('the text of messages[0]: "The first"')
    assert "The first" in prompt(forgetful, chat[:3])
    ordered = quirky.BARE.replace("m.content", "m.content | replace('/no_think', '')")
    assert prompt(ordered, [say("system", "/no_think"), USER]).startswith("<system></>")


def test_what_cannot_be_shown_is_a_400_that_names_it(tool_model):
    with scripted(tool_model, quirky.UNKNOWN_CALLS) as script:
        for field, body in [
            ("tools", {"messages": [USER], "tools": TOOLS}),
            ("messages", {"messages": LOOP[:2], "continue_final_message": True}),
        ]:
            with script.server.open("/apply-template", body) as reply:
                assert (reply.status, json.load(reply)["error"]["param"]) == (400, field)
        cut_off = calling(call("A", "save", '{"path": "a.t')) | {"content": None}
        shown = script.server.call("/apply-template", {"messages": [USER, cut_off, USER]})
        assert '{"name": "save", "arguments": {"path": "a.t' in shown["prompt"]


def test_begun_reasoning_is_one_block_which_goes_on(tool_model):
    thought, both = {"reasoning_content": "First I"}, "<think>\nFirst I\n</think>\n\nIt is"
    with scripted(tool_model, quirky.NEEDS_QUESTION) as script:
        for begun, ending, reasoning, text in [
            (say("assistant", "<think>\nFirst I"), "<think>\nFirst I", "add.", "Two."),
            (say("assistant", "", **thought), "<think>\nFirst I", "add.", "Two."),
            (say("assistant", "It is", **thought), both, None, "two."),
            (say("assistant", both), both, None, "two."),
        ]:
            for thinks in (True, False):
                script.say(f"{reasoning}</think>{text}" if reasoning else text)
                body = {"messages": [USER, begun], "continue_final_message": True}
                body["chat_template_kwargs"] = {"enable_thinking": thinks}
                message = script.server.call("/v1/chat/completions", body)["choices"][0]["message"]
                assert script.last_prompt() == "<user>Hi</><assistant>" + ending
                assert (message.get("reasoning_content"), message["content"]) == (reasoning, text)
