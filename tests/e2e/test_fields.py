"""Fields and routes that clients of vLLM, llama.cpp and OpenAI's older API send."""

import json

import pytest

from tests.e2e.continuity import prompt
from tests.e2e.scripted import scripted
from tests.e2e.sdks import connect
from tests.e2e.support import GREEDY, serve
from tests.fixtures import read_config, read_expected
from tests.fixtures.folder import CHATML, write_folder
from tests.fixtures.tool_templates import TEMPLATES
from tests.fixtures.weights import draw_tensors

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
EOS = 1
ASK = {"prompt": prompt(1, 10), "max_tokens": 12, "temperature": 0, "return_token_ids": True}
HELLO = [{"role": "user", "content": "Hello"}]
SAVE = {
    "name": "save",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}}},
}
PATCH = {"type": "custom", "custom": {"name": "patch", "description": "Edits files."}}
INFILL = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>"]


@pytest.fixture(scope="module")
def server(tiny_model):
    with serve(tiny_model) as running:
        yield running


@pytest.fixture(scope="module")
def script(tool_model):
    with scripted(tool_model, TEMPLATES["hermes"]) as running:
        yield running


@pytest.fixture(scope="module")
def coder(tmp_path_factory):
    """Its tokens are not marked as special, as Qwen's are not."""
    folder, config = tmp_path_factory.mktemp("coder"), read_config("olmoe")
    first = config["vocab_size"]
    config |= {"vocab_size": first + len(INFILL), "max_position_embeddings": 4096}
    write_folder(folder, config, draw_tensors(config, 0))
    added = {first + i: {"content": text, "special": False} for i, text in enumerate(INFILL)}
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))
    with serve(folder) as running:
        yield running


def choice(server, **fields):
    return server.call(TEXT, ASK | fields)["choices"][0]


def refusal(server, path, body):
    with server.open(path, body) as reply:
        return reply.status, json.load(reply)["error"]["message"]


def ids(server, text, **fields):
    return server.call("/tokenize", {"content": text} | fields)["tokens"]


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def test_min_tokens_holds_back_stop_tokens_and_strings(server):
    eager = {"logit_bias": {EOS: 100}}
    assert choice(server, **eager)["token_ids"] == [EOS]
    assert choice(server, **eager, min_tokens=5)["token_ids"].index(EOS) == 5
    [letter] = ids(server, "a")
    repeating = {"logit_bias": {letter: 100}, "min_tokens": 5}
    assert choice(server, **repeating, stop="a")["text"] == "aaaaa"
    assert choice(server, **repeating, stop_token_ids=[letter])["token_ids"].index(letter) == 5
    assert refusal(server, TEXT, ASK | {"min_tokens": 13})[0] == 400


def test_a_schema_ends_an_answer_before_min_tokens(server):
    shape = {"type": "json_schema", "json_schema": {"schema": {"enum": [1, 12]}}}
    answer = choice(server, response_format=shape, min_tokens=200, max_tokens=200)
    assert json.loads(answer["text"]) in (1, 12)
    assert answer["finish_reason"] == "stop"


def test_a_stop_token_ends_the_answer_and_has_no_text(server):
    whole = choice(server, ignore_eos=True)["token_ids"]
    end = whole.index(whole[6])
    stopped = choice(server, ignore_eos=True, stop_token_ids=[whole[end]])
    assert (stopped["token_ids"], stopped["finish_reason"]) == (whole[: end + 1], "stop")
    assert stopped["text"] == choice(server, ignore_eos=True, max_tokens=end)["text"]
    status, message = refusal(server, TEXT, ASK | {"stop_token_ids": [10**6]})
    assert status == 400 and "stop_token_ids" in message


def test_a_control_token_may_be_the_stop(server):
    [start] = ids(server, "<|im_start|>")
    fields = {"logit_bias": {start: 100}, "min_tokens": 3, "stop": "<|im_start|>"}
    answer = choice(server, **fields)
    assert (answer["token_ids"][3:], answer["finish_reason"]) == ([start], "stop")
    body = fields | {"messages": HELLO, "max_tokens": 9, "stop_sequences": ["<|im_start|>"]}
    reply = server.call("/v1/messages", body)
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", "<|im_start|>")


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        ("<|im_start|>", "one"),
        ("<|im_start|>tw", "one"),
        ("e<|im_start|>", "on"),
        ("<|im_start|>user", "onetwo"),
        ("|", "onetwo"),
    ],
)
def test_a_stop_string_may_hold_a_control_token(script, stop, expected):
    script.say("one<|im_start|>two")
    reply = script.server.call(CHAT, {"messages": HELLO, "stop": stop})
    assert reply["choices"][0]["message"]["content"] == expected
    script.say("one<|im_start|>two")
    chunks = script.server.stream(TEXT, {"prompt": "a", "stop": stop})
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == expected


def test_prompt_logprobs_are_those_of_transformers(server):
    expected = read_expected("qwen3_moe")
    tokens = expected["prompt_ids"]
    answer = choice(server, prompt=tokens, prompt_logprobs=20, logprobs=1)
    first, *entries = answer["prompt_logprobs"]
    own = [entry[str(token)] for entry, token in zip(entries, tokens[1:], strict=True)]
    assert first is None
    assert [one["logprob"] for one in own] == pytest.approx(expected["prompt_logprobs"], abs=5e-3)
    for entry, one in zip(entries, own, strict=True):
        by_score = sorted(entry.values(), key=lambda each: -each["logprob"])
        assert [each["rank"] for each in by_score] == sorted({*range(1, 21), one["rank"]})
    assert answer["logprobs"] == choice(server, prompt=tokens, logprobs=1)["logprobs"]
    echoed = choice(server, prompt=tokens, prompt_logprobs=20, logprobs=0, echo=True)
    assert echoed["prompt_logprobs"] == answer["prompt_logprobs"]
    assert {len(top) for top in echoed["logprobs"]["top_logprobs"][1:]} == {1}


def test_a_chat_has_its_prompt_logprobs_once(server):
    body = {"messages": HELLO, "max_tokens": 3, "prompt_logprobs": 0, "logprobs": True, "n": 2}
    reply = server.call(CHAT, GREEDY | body)
    tokens = ids(server, server.call("/apply-template", {"messages": HELLO})["prompt"])
    assert (
        reply["prompt_logprobs"]
        == choice(server, prompt=tokens, prompt_logprobs=0)["prompt_logprobs"]
    )
    assert [len(each["logprobs"]["content"]) for each in reply["choices"]] == [3, 3]


def test_the_tokenizer_answers_in_both_dialects(server):
    text = "a\U0001f955<|im_end|>"
    tokens = ids(server, text, with_pieces=True)
    assert [token["id"] for token in tokens] == ids(server, text)
    pieces = [token["piece"] for token in tokens]
    assert (pieces[0], pieces[-1]) == ("a", "<|im_end|>")
    assert bytes(byte for piece in pieces[1:-1] for byte in piece).decode() == text[1]
    plain = server.call("/tokenize", {"prompt": text, "add_special_tokens": False})
    assert plain == {"tokens": ids(server, text), "count": len(tokens)}
    assert server.call("/detokenize", plain)["prompt"] == text
    assert ids(server, server.call("/tokenizer_info")["eos_token"]) == [EOS]


def test_props_and_the_routes_without_a_prefix(server):
    props, compute = server.call("/props"), server.call("/status")["services"]["compute"]
    assert props["default_generation_settings"]["n_ctx"] == compute["context"]
    assert (props["total_slots"], props["chat_template"]) == (compute["parallel"], CHATML)
    assert server.call("/models") == server.call("/v1/models")
    assert server.call("/v1/health") == server.call("/health")
    chat = GREEDY | {"messages": HELLO, "max_tokens": 5}
    assert server.call("/chat/completions", chat)["choices"] == server.call(CHAT, chat)["choices"]
    assert server.call("/responses", {"input": "a", "max_output_tokens": 1})["object"] == "response"


def test_llama_cpps_completion(server):
    expected = choice(server, ignore_eos=True, max_tokens=20)
    body = GREEDY | {"prompt": ASK["prompt"], "n_predict": 20, "n_probs": 2}
    reply = server.call("/completion", body)
    assert (reply["content"], reply["tokens"]) == (expected["text"], expected["token_ids"])
    assert (reply["stop"], reply["stop_type"], reply["tokens_evaluated"]) == (True, "limit", 10)
    assert [one["top_logprobs"][0]["id"] for one in reply["completion_probabilities"]] == reply[
        "tokens"
    ]
    with server.open("/completions", body | {"stream": True}) as stream:
        chunks = [json.loads(line[6:]) for line in stream if line.startswith(b"data: ")]
    assert "".join(chunk["content"] for chunk in chunks) == expected["text"]
    assert [chunk["stop"] for chunk in chunks] == [False] * (len(chunks) - 1) + [True]


def prompt_of(server, path, body):
    """But for its first token, which has no score."""
    reply = server.call(path, body | {"max_tokens": 0, "prompt_logprobs": 0})
    return [int(token) for entry in reply["choices"][0]["prompt_logprobs"][1:] for token in entry]


def test_a_middle_is_asked_for_in_the_models_tokens(coder):
    before, after = "def f(<|fim_middle|>", "):<|im_end|>"
    start, *rest = [
        *ids(coder, "<|fim_prefix|>", add_special=True),
        *ids(coder, before, parse_special=False),
        *ids(coder, "<|fim_suffix|>"),
        *ids(coder, after, parse_special=False),
        *ids(coder, "<|fim_middle|>"),
    ]
    infill = {"input_prefix": before[:3], "prompt": before[3:], "input_suffix": after}
    assert prompt_of(coder, TEXT, {"prompt": before, "suffix": after}) == rest
    assert prompt_of(coder, "/infill", infill) == rest
    expected = choice(coder, prompt=[start, *rest], ignore_eos=True)["text"]
    ollamas = {"prompt": before, "suffix": after, "options": GREEDY | {"num_predict": 12}}
    assert coder.call("/api/generate", ollamas | {"stream": False})["response"] == expected
    assert coder.call("/infill", GREEDY | infill | {"n_predict": 12})["content"] == expected

    extra = {"input_extra": [{"filename": "g.py", "text": "g = 1\n"}]}
    assert coder.call("/detokenize", {"tokens": prompt_of(coder, "/infill", infill | extra)})[
        "content"
    ].endswith(
        "myproject\n<|file_sep|>g.py\ng = 1\n<|file_sep|>filename\n"
        f"<|fim_prefix|>{before}<|fim_suffix|>{after}<|fim_middle|>"
    )
    [separator] = ids(coder, "<|file_sep|>")
    ended = coder.call("/infill", infill | {"logit_bias": {separator: 100}})
    assert (ended["content"], ended["stop_type"]) == ("", "eos")


def test_a_model_without_those_tokens_says_so(server):
    for path, body, expected in [
        (TEXT, {"prompt": "a", "suffix": "b"}, 400),
        ("/infill", {"input_prefix": "a", "input_suffix": "b"}, 501),
    ]:
        status, message = refusal(server, path, body)
        assert status == expected and "no fill-in-the-middle tokens" in message


def test_an_overflow_has_the_words_that_litellm_looks_for(server):
    message = refusal(server, TEXT, {"prompt": [5] * 5000})[1]
    assert "This model's maximum context length is" in message


def rendered(script, **body):
    return script.server.call("/apply-template", {"messages": HELLO} | body)["prompt"]


def test_legacy_functions_come_back_as_a_function_call(script):
    ask = {"model": "any", "messages": HELLO, "functions": [SAVE]}
    with connect(script.server) as sdk:
        script.say(call("save", path="a") + "\n" + call("save", path="b"))
        [answer] = sdk.chat.completions.create(**ask).choices
        script.say(call("save", path="a"))
        chunks = [chunk.choices[0] for chunk in sdk.chat.completions.create(**ask, stream=True)]
    made = answer.message.function_call
    assert (made.name, json.loads(made.arguments)) == ("save", {"path": "a"})
    assert (answer.finish_reason, answer.message.tool_calls) == ("function_call", None)
    deltas = [chunk.delta.function_call for chunk in chunks if chunk.delta.function_call]
    assert (deltas[0].name, "".join(delta.arguments for delta in deltas)) == (
        "save",
        made.arguments,
    )
    assert chunks[-1].finish_reason == "function_call"

    legacy = [answer.message.to_dict(), {"role": "function", "name": "save", "content": "done"}]
    calls = [{"id": "a", "type": "function", "function": made.to_dict()}]
    modern = [
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": "done"},
    ]
    assert rendered(script, messages=HELLO + legacy, functions=[SAVE]) == rendered(
        script, messages=HELLO + modern, tools=[{"type": "function", "function": SAVE}]
    )
    assert rendered(script, functions=[SAVE], function_call="none") == rendered(script)


def test_a_hosted_tool_is_left_out(script):
    save, search = {"type": "function", "function": SAVE}, {"type": "web_search"}
    assert rendered(script, tools=[search, save]) == rendered(script, tools=[save])
    script.say("Hi")
    script.server.call(CHAT, {"messages": HELLO, "tools": [search], "web_search_options": {}})
    assert script.last_prompt() == rendered(script)


def test_a_custom_tool_takes_free_text(script):
    text = '*** "a.py"\n+\\n é \U0001f955'
    ask = {"messages": HELLO, "tools": [PATCH, {"type": "function", "function": SAVE}]}
    said = call("patch", input=text) + "\n" + call("save", path="a")
    script.say(said)
    with connect(script.server) as sdk:
        message = sdk.chat.completions.create(model="any", **ask).choices[0].message
    custom, function = message.tool_calls
    assert (custom.type, custom.custom.name, custom.custom.input) == ("custom", "patch", text)
    assert json.loads(function.function.arguments) == {"path": "a"}

    script.say(said)
    chunks = [chunk["choices"][0]["delta"] for chunk in script.server.stream(CHAT, ask)]
    deltas = [delta for chunk in chunks for delta in chunk.get("tool_calls", [])]
    assert (deltas[0]["type"], deltas[0]["custom"]["name"]) == ("custom", "patch")
    assert "".join(delta["custom"]["input"] for delta in deltas if delta["index"] == 0) == text

    results = [
        {"role": "tool", "tool_call_id": one.id, "content": "ok"} for one in (custom, function)
    ]
    history = rendered(script, **ask | {"messages": [*HELLO, message.to_dict(), *results]})
    assert (
        json.dumps({"name": "patch", "arguments": {"input": text}}, ensure_ascii=False) in history
    )


def test_a_choice_binds_the_call_in_each_shape(tool_model, tmp_path):
    (tmp_path / "chat.jinja").write_text(TEMPLATES["hermes"])
    functions = [{"name": name} for name in ("first", "second", "third")]
    tools = [{"type": "function", "function": function} for function in functions]
    ask = {"messages": HELLO, "max_tokens": 200, "temperature": 0, "parallel_tool_calls": False}
    with serve(tool_model, "--chat-template", tmp_path / "chat.jinja") as server:

        def message(**fields):
            return server.call(CHAT, ask | {"thinking_token_budget": 2} | fields)["choices"][0][
                "message"
            ]

        for tool in tools[1:]:
            function = tool["function"]
            allowed = {
                "type": "allowed_tools",
                "allowed_tools": {"mode": "required", "tools": [tool]},
            }
            [made] = message(tools=tools, tool_choice=allowed)["tool_calls"]
            legacy = message(functions=functions, function_call=function)["function_call"]
            assert made["function"]["name"] == legacy["name"] == function["name"]
