"""Ollama's routes, through its own client."""

import json
import math
import shutil

import ollama
import pytest

from tests.compare.tool_formats import QUESTION, TOOLS
from tests.e2e.scripted import FAILED, LENGTH, scripted
from tests.e2e.support import serve
from tests.fixtures import oracle_model
from tests.fixtures.folder import write_folder
from tests.fixtures.media import picture, sound, user_message
from tests.fixtures.released_types import as_mxfp4
from tests.fixtures.tool_templates import TEMPLATES

CALL = '<tool_call>\n{"name": "write_file", "arguments": {"path": "%s"}}\n</tool_call>'
TURN = f"<think>\nThey want files.\n</think>\n\nOne moment.\n{CALL % 'a'}\n{CALL % 'b'}"
GREEDY = {"temperature": 0, "num_predict": 12}
both_ways = pytest.mark.parametrize("stream", [False, True])


def connect(server):
    return ollama.Client(host=server.url, trust_env=False)


@pytest.fixture(scope="module")
def script(tool_model):
    with scripted(tool_model, TEMPLATES["hermes"]) as running:
        yield running


@pytest.fixture(scope="module")
def server(tower):
    with serve(tower("qwen3_5"), "--alias", "tiny", "--context", "512") as running:
        yield running


@pytest.fixture
def told(script):
    """A client of the scripted model."""
    with connect(script.server) as client:
        yield client


@pytest.fixture
def client(server):
    with connect(server) as client:
        yield client


def parts_of(reply, stream):
    parts = list(reply) if stream else [reply]
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    return parts


def message_of(parts):
    messages = [part.message for part in parts]
    return ollama.Message(
        role="assistant",
        content="".join(each.content for each in messages),
        thinking="".join(each.thinking or "" for each in messages),
        tool_calls=[call for each in messages for call in each.tool_calls or []],
    )


@both_ways
def test_a_chat_is_the_one_of_openais_route(stream, server, client):
    asked = {"messages": QUESTION, "temperature": 0.9, "seed": 5, "top_k": 9, "max_tokens": 12}
    wanted = server.call("/v1/chat/completions", asked | {"logprobs": True, "top_logprobs": 2})
    options = {"temperature": 0.9, "seed": 5, "top_k": 9, "num_predict": 12, "num_ctx": 2048}
    reply = client.chat(
        "any:latest",
        QUESTION,
        stream=stream,
        options=options,
        keep_alive="5m",
        logprobs=True,
        top_logprobs=2,
    )
    parts, [choice] = parts_of(reply, stream), wanted["choices"]
    assert message_of(parts).content == choice["message"]["content"]
    scores = [score for part in parts for score in part.logprobs or []]
    assert [(score.logprob, len(score.top_logprobs)) for score in scores] == [
        (score["logprob"], 2) for score in choice["logprobs"]["content"]
    ]
    last = parts[-1]
    assert (last.model, last.done_reason, last.eval_count) == ("any:latest", "length", 12)
    assert last.prompt_eval_count == wanted["usage"]["prompt_tokens"]
    assert last.total_duration >= last.prompt_eval_duration + last.eval_duration > 0


def test_a_stream_is_the_default_and_has_no_blank_line(server):
    with server.open("/api/generate", {"prompt": "Hi", "options": GREEDY}) as reply:
        assert reply.headers["Content-Type"] == "application/x-ndjson"
        lines = [json.loads(line) for line in reply]
    assert len(lines) > 2
    assert lines[-1]["done"]


@both_ways
def test_a_tool_loop(stream, script, told):
    script.say(TURN)
    parts = parts_of(told.chat("any", QUESTION, tools=TOOLS, stream=stream), stream)
    message = message_of(parts)
    assert (message.thinking, message.content) == ("They want files.", "One moment.")
    calls = [(call.function.name, call.function.arguments) for call in message.tool_calls]
    assert calls == [("write_file", {"path": "a"}), ("write_file", {"path": "b"})]
    assert parts[-1].done_reason == "stop"

    results = [{"role": "tool", "tool_name": "write_file", "content": text} for text in "AB"]
    script.say("Done.")
    assert told.chat("any", [*QUESTION, message, *results], tools=TOOLS).message.content == "Done."
    answers = "".join(f"<|im_start|>tool\n{text}<|im_end|>\n" for text in "AB")
    assert script.last_prompt().endswith(f"{TURN}<|im_end|>\n{answers}<|im_start|>assistant\n")


@both_ways
def test_a_call_that_was_cut_off_is_left_out(stream, script, told):
    script.say(f"{CALL % 'a'}\n{(CALL % 'b')[:-18]}", LENGTH)
    parts = parts_of(told.chat("any", QUESTION, tools=TOOLS, stream=stream), stream)
    assert [call.function.arguments for call in message_of(parts).tool_calls] == [{"path": "a"}]
    assert parts[-1].done_reason == "length"


def test_results_find_their_calls_by_name(tool_model):
    template = (
        "{% for m in messages %}{{ m.role }}:{% for c in m.tool_calls or [] %}"
        "{{ c.function.name }}={{ c.id }} {{ c.function.arguments }};{% endfor %}"
        "{{ m.tool_call_id }} {{ m.content }}\n{% endfor %}{{ tools }}"
        "think={{ enable_thinking }} {{ reasoning_effort }}<think></think>"
    )
    calls = [{"function": {"name": name, "arguments": {"x": 1}}} for name in ("f", "g")]
    results = [{"role": "tool", "tool_name": name, "content": name * 3} for name in "gf"]
    messages = [*QUESTION, {"role": "Assistant", "tool_calls": calls}, *results]
    with scripted(tool_model, template) as script, connect(script.server) as client:
        for think, shown in ((False, "think=False "), ("low", "think=True low")):
            script.say("Fine.")
            client.chat("any", messages, think=think)
            prompt = script.last_prompt()
            assert shown in prompt
        for words in ("f=call00001", "g=call00002", "call00001 fff", "call00002 ggg"):
            assert words in prompt


def test_an_answer_goes_on_from_the_assistants_message(script, told):
    script.say(" a time")
    reply = told.chat("any", [*QUESTION, {"role": "assistant", "content": "Once upon"}])
    assert script.last_prompt().endswith("assistant\nOnce upon")
    assert reply.message.content == " a time"


@both_ways
def test_generate_with_a_system_prompt_and_a_context(stream, script, told):
    script.say("<think>Hm.</think>Yes.<|im_end|>")
    parts = parts_of(told.generate("any", "Well?", system="Be brief.", stream=stream), stream)
    assert "".join(part.response for part in parts) == "Yes."
    assert "".join(part.thinking or "" for part in parts) == "Hm."
    first = script.last_prompt()
    assert "system\nBe brief.<|im_end|>\n<|im_start|>user\nWell?<|im_end|>" in first

    script.say("No.")
    told.generate("any", "Sure?", context=parts[-1].context)
    assert script.last_prompt().startswith(first + "<think>Hm.</think>Yes.<|im_end|>")
    assert "Sure?" in script.last_prompt()


def test_raw_and_the_options(script, told):
    script.say("one two three")
    options = {"stop": [" three"], "repeat_penalty": 1.5, "min_p": 0.25, "num_predict": -2}
    reply = told.generate("any", "<|im_start|>Count", raw=True, options=options)
    assert (reply.response, reply.done_reason, reply.context) == ("one two", "stop", None)
    assert script.last_prompt().endswith("<|im_start|>Count")
    sampling = script.request.sampling
    assert (sampling.repetition_penalty, sampling.min_p) == (1.5, 0.25)
    assert script.request.max_tokens > 60_000
    script.say("one")
    told.generate("any", "Count", options=options | {"repeat_last_n": 0})
    assert script.request.sampling.repetition_penalty == 1


@pytest.mark.parametrize("raw", [False, True])
def test_formats(raw, client):
    schema = {"type": "object", "properties": {"a": {"enum": [7]}}, "required": ["a"]}
    schema["additionalProperties"] = False
    bound = client.generate("tiny", "Go", format=schema, raw=raw, options={"seed": 1})
    assert json.loads(bound.response) == {"a": 7}
    loose = client.generate("tiny", "Go", format="json", raw=raw, options=GREEDY)
    assert loose.response.lstrip().startswith("{")


def test_images(server, client):
    asked = {"messages": [user_message(picture(), "What?")], "temperature": 0, "max_tokens": 12}
    wanted = server.call("/v1/chat/completions", asked)["choices"][0]["message"]["content"]
    message = {"role": "user", "content": "What?", "images": [picture()]}
    assert client.chat("tiny", [message], options=GREEDY).message.content == wanted
    assert client.generate("tiny", "What?", images=[picture()], options=GREEDY).response == wanted


def test_an_empty_request_only_loads(client):
    for reply in (client.generate("tiny"), client.chat("tiny", keep_alive=-1)):
        assert (reply.done, reply.done_reason, reply.eval_count) == (True, "load", None)


@both_ways
def test_a_failure_reaches_the_client(stream, script, told):
    script.say("So far", FAILED)
    with pytest.raises(ollama.ResponseError, match="the disk is on fire"):
        parts_of(told.chat("any", QUESTION, stream=stream), stream)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"prompt": "1" * 600}, "maximum context length is 512"),
        ({"template": "{{ .Prompt }}"}, "'template' is not supported"),
        ({"raw": True, "system": "a"}, "'system' cannot be used with 'raw'"),
        ({"raw": True, "images": [picture()]}, "'images' cannot be used with 'raw'"),
        ({"context": [1], "images": [picture()]}, "'context' cannot be combined"),
        ({"images": [b"no picture"]}, r"'images\[0\]' cannot be used"),
        ({"images": [sound()]}, "is a sound, which this model cannot take"),
        ({"suffix": "b"}, "no fill-in-the-middle tokens"),
        ({"think": True}, "does not support thinking"),
        ({"options": {"temperature": -1}}, "'options.temperature' must be"),
        ({"options": {"typical_p": 0.5}}, "'options.typical_p' is supported only"),
        ({"prompt": "", "keep_alive": "0s"}, "cannot unload"),
    ],
)
def test_refusals(fields, words, client):
    with pytest.raises(ollama.ResponseError, match=words) as refusal:
        client.generate(**{"model": "tiny", "prompt": "a"} | fields)
    assert refusal.value.status_code == 400
    assert not refusal.value.error.startswith("{")


def test_one_model_is_listed_loaded_and_shown(server, client):
    [listed], [running] = client.list().models, client.ps().models
    assert (listed.model, running.model, running.context_length) == ("tiny", "tiny", 512)
    shown = client.show("any")
    assert shown.capabilities == ["completion", "tools", "vision"]
    assert shown.template == server.call("/props")["chat_template"]
    assert shown.modelinfo[f"{shown.details.family}.context_length"] == 512
    assert server.call("/api/version")["version"].count(".") == 2


def test_several_models_are_described_without_loading_them(oracle, tmp_path):
    folders = {name: tmp_path / name for name in ("plain", "packed")}
    shutil.copytree(oracle("qwen3_moe"), folders["plain"])
    config, tensors = oracle_model("gpt_oss")
    config = config | {"quantization_config": {"quant_method": "mxfp4"}}
    write_folder(folders["packed"], config, as_mxfp4(tensors)[0])
    (tmp_path / "packed/chat_template.jinja").write_text(TEMPLATES["hermes"])
    models = ",".join(map(str, folders.values()))
    with serve("--models=" + models) as server, connect(server) as client:
        listed = {each.model: each for each in client.list().models}
        assert listed.keys() == folders.keys()
        assert listed["plain"].size == (folders["plain"] / "model.safetensors").stat().st_size
        assert listed["plain"].digest != listed["packed"].digest
        assert client.show("packed:latest").capabilities == ["completion", "tools", "thinking"]
        for name, family in (("plain", "qwen3_moe"), ("packed", "gpt_oss")):
            count = sum(math.prod(each.shape) for each in oracle_model(family)[1].values())
            assert client.show(name).modelinfo["general.parameter_count"] == count
        assert client.ps().models == []

        assert client.generate("plain").done_reason == "load"
        assert [each.model for each in client.ps().models] == ["plain"]
        for ask in (client.show, client.generate):
            with pytest.raises(ollama.ResponseError) as refusal:
                ask("other")
            assert refusal.value.status_code == 404


def test_the_store_of_models_is_not_changed(client):
    for change, advice in [
        (lambda: client.pull("a"), "larder pull"),
        (lambda: client.delete("tiny"), "larder rm"),
        (lambda: client.copy("tiny", "b"), "--alias"),
        (lambda: client.create("b", from_="tiny"), "larder serve FILE"),
        (lambda: client.push("tiny"), "uploads nothing"),
    ]:
        with pytest.raises(ollama.ResponseError, match=advice):
            change()
