"""Images and sound in the three protocols: what goes to compute, and what is refused."""

import base64
import itertools
import json
import textwrap
from dataclasses import replace

import anthropic
import openai
import pytest

from tests.e2e.scripted import scripted
from tests.e2e.sdks import connect, connect_anthropic
from tests.e2e.support import larder, serve
from tests.fixtures.media import TALL, chat_part, picture, sound, user_message
from tests.fixtures.tool_templates import BUILT_IN, TEMPLATES
from tests.fixtures.towers import TOWERS, read_answers

SPAN = -1
PICTURE, OTHER = picture(), picture(TALL, 1)
DATA = base64.b64encode(PICTURE).decode()
URL = f"data:image/png;base64,{DATA}"
SEEN = "<|vision_start|>[]<|vision_end|>"
CALL = {"id": "a", "type": "function", "function": {"name": "look", "arguments": "{}"}}
KEYS = "first-key", "second-key"


@pytest.fixture(scope="module")
def script(tower):
    """Its template knows nothing of images."""
    keys = itertools.chain.from_iterable(("--api-key", key) for key in KEYS)
    with scripted(tower("qwen3_5"), TEMPLATES["hermes"], *keys, key=KEYS[0]) as running:
        yield running


@pytest.fixture(scope="module")
def tiles(tower):
    with scripted(tower("idefics3"), TOWERS["idefics3"].template) as running:
        yield running


@pytest.fixture
def sdk(script):
    with connect(script.server, KEYS[0]) as client:
        yield client


@pytest.fixture
def claude(script):
    with connect_anthropic(script.server, KEYS[0]) as client:
        yield client


def shown(script):
    """The last prompt, with [] for each run of span tokens."""
    tokens, spans = script.prompts[-1], script.request.spans
    covered = [at for span in spans for at in range(span.first, span.first + span.tokens)]
    assert covered == [at for at, token in enumerate(tokens) if token == SPAN]
    return "".join(
        "[]" if is_span else script.server.call("/detokenize", {"tokens": list(run)})["content"]
        for is_span, run in itertools.groupby(tokens, SPAN.__eq__)
    )


def digests(script):
    return [span.digest for span in script.request.spans]


def chat(script, *messages, **fields):
    for _ in range(fields.get("n", 1)):
        script.say("Yes")
    return script.server.call("/v1/chat/completions", {"messages": messages} | fields)


def refusal(script, body, path="/v1/chat/completions"):
    with script.server.open(path, body) as reply:
        return reply.status, json.loads(reply.read())["error"]["message"]


def image_url(url):
    return {"type": "image_url", "image_url": {"url": url}}


def image_block(data=DATA):
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def asking(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def tool_loop(*parts):
    return [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "a", "content": list(parts)},
    ]


def test_the_three_protocols_make_one_prompt(script, sdk, claude):
    script.say("Yes")
    reply = sdk.chat.completions.create(model="any", messages=[user_message("A", PICTURE, "B")])
    assert f"user\nA{SEEN}B<|im_end|>" in shown(script)
    expected = script.prompts[-1], digests(script)
    assert reply.usage.prompt_tokens == len(expected[0])

    script.say("Yes")
    texts = [{"type": "input_text", "text": text} for text in "AB"]
    image = {"type": "input_image", "image_url": URL, "detail": "auto"}
    sdk.responses.create(
        model="any", input=[{"role": "user", "content": [texts[0], image, texts[1]]}]
    )
    assert (script.prompts[-1], digests(script)) == expected

    script.say("Yes")
    ask = {"model": "any"} | asking(chat_part("A"), image_block(), chat_part("B"))
    claude.messages.create(max_tokens=9, **ask)
    assert (script.prompts[-1], digests(script)) == expected
    assert claude.messages.count_tokens(**ask).input_tokens == len(expected[0])


def test_a_tools_result_holds_images_in_each_protocol(script, sdk, claude):
    script.say("Yes")
    sdk.chat.completions.create(model="any", messages=tool_loop(chat_part("A"), image_url(URL)))
    assert f"A{SEEN}" in shown(script)

    output = [{"type": "input_text", "text": "B"}, {"type": "input_image", "image_url": URL}]
    for kind, given in ("function_call", "arguments"), ("custom_tool_call", "input"):
        script.say("Yes")
        call = {"type": kind, "call_id": "a", "name": "look", given: "{}"}
        result = {"type": f"{kind}_output", "call_id": "a", "output": output}
        sdk.responses.create(model="any", input=[{"role": "user", "content": "Go"}, call, result])
        assert f"B{SEEN}" in shown(script)

    script.say("Yes")
    use = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [chat_part("C"), image_block()]}
    turns = [("user", "Go"), ("assistant", [use]), ("user", [result])]
    messages = [{"role": role, "content": content} for role, content in turns]
    claude.messages.create(model="any", max_tokens=9, messages=messages)
    assert f"C{SEEN}" in shown(script)


def test_images_follow_results_that_are_put_in_their_calls_order(script):
    chat(script, user_message(PICTURE, OTHER))
    expected = digests(script)
    calls = {"role": "assistant", "tool_calls": [CALL, CALL | {"id": "b"}]}
    results = [
        {"role": "tool", "tool_call_id": name, "content": [chat_part(file)]}
        for name, file in (("b", OTHER), ("a", PICTURE))
    ]
    chat(script, user_message("Go"), calls, *results)
    assert digests(script) == expected


# As DeepSeek's and Moonshot's encoders write them.
@pytest.mark.parametrize(
    ("family", "question", "result"),
    [
        ("deepseek_v41", "<｜User｜>A\n\n[]\n\nB\n\nC<｜", "<tool_result>D\n\n[]</tool_result>"),
        (
            "kimi_k3",
            "<|sep|>A<|media_begin|>image 331x213<|media_content|>[]<|media_end|>BC<|close|>",
            "<|sep|>D<|media_begin|>image 75x117<|media_content|>[]<|media_end|><|close|>",
        ),
    ],
    ids=["deepseek_v41", "kimi_k3"],
)
def test_a_built_in_template_has_its_vendors_text_around_images(family, question, result, tower):
    with scripted(tower(family), BUILT_IN[family]) as script:
        _, *loop = tool_loop(chat_part("D"), chat_part(OTHER))
        chat(script, user_message("A", PICTURE, "B", "C"), *loop)
        assert question in shown(script)
        assert result in shown(script)


def test_a_stored_response_keeps_its_images(script, sdk):
    script.say("Yes")
    content = [{"type": "input_image", "image_url": URL}]
    first = sdk.responses.create(model="any", input=[{"role": "user", "content": content}])
    expected = digests(script)
    script.say("No")
    script.wanted = [0]
    sdk.responses.create(model="any", input="Sure?", previous_response_id=first.id)
    [span] = script.request.spans
    assert digests(script) == expected
    assert [len(pixels) for pixels in script.inputs] == [3 * span.width * span.height]


@pytest.mark.parametrize(
    "url",
    [
        URL.rstrip("="),
        "DATA:IMAGE/PNG;BASE64," + DATA,
        "data:image/jpeg;charset=utf-8;base64," + "\r\n".join(textwrap.wrap(DATA, 76)) + "\n",
        " data:;base64," + base64.urlsafe_b64encode(PICTURE).decode(),
    ],
    ids=["unpadded", "capitals", "wrapped", "url-safe"],
)
def test_data_is_taken_as_people_send_it(url, script):
    chat(
        script,
        *asking(image_url(URL), image_url(url), {"type": "image_url", "image_url": url})[
            "messages"
        ],
    )
    assert len(digests(script)) == 3
    assert len(set(digests(script))) == 1


def test_base64_of_each_length_gives_the_same_file(script):
    for extra in (b"", b"\xff", b"\xff\xff"):
        url = "data:;base64," + base64.b64encode(OTHER + extra).decode()
        chat(script, *asking(image_url(url), image_url(url.rstrip("=")))["messages"])
        assert len(set(digests(script))) == 1


def test_another_image_of_the_same_size_has_another_digest(script):
    chat(script, user_message(PICTURE, picture(seed=5)))
    first, second = script.request.spans
    assert (first.width, first.height) == (second.width, second.height)
    assert first.digest != second.digest


def test_a_marker_that_a_user_types_stays_text(script):
    typed = "<|vision_start|><|image_pad|><|vision_end|>\ufffc"
    chat(script, user_message(typed, PICTURE, typed))
    assert f"{typed}{SEEN}{typed}" in shown(script)
    assert script.ids("<|image_pad|>")[0] not in script.prompts[-1]


def test_views_are_laid_out_as_by_the_processor_and_can_be_asked_for_again(tiles):
    question = user_message(*TOWERS["idefics3"].questions()["pictures"])
    tiles.wanted = [0, 1, 2, 1, 8, 0]
    reply = chat(tiles, question)
    assert reply["usage"]["prompt_tokens"] == read_answers("idefics3")["pictures"]["prompt_tokens"]
    assert "<row_2_col_3>[]\n\n<fake_token_around_image><global-img>[]<fake_" in shown(tiles)
    assert len(set(digests(tiles))) == len(digests(tiles))
    assert {len(pixels) for pixels in tiles.inputs} == {3 * 48 * 48}
    assert [tiles.inputs.index(pixels) for pixels in tiles.inputs] == [0, 1, 2, 1, 4, 0]
    prompt = tiles.server.call("/apply-template", {"messages": [question]})["prompt"]
    assert "The harbour: <image> and the bridge: <image>?" in prompt


def test_a_long_sound_is_several_spans_in_each_protocol(tower):
    part = chat_part(sound(26 * 16000))
    data = part["input_audio"]["data"]
    with scripted(tower("inkling"), TOWERS["inkling"].template) as hearing:
        assert hearing.server.call("/props")["modalities"] == {"vision": True, "audio": True}
        hearing.wanted = [1, 0]
        chat(hearing, *asking(part, chat_part("A"), image_url(URL))["messages"])
        assert "<|content_audio_input|>[]<|audio_end|>A<|content_image|>[]" in shown(hearing)
        first, second, image = hearing.request.spans
        assert (first.is_sound, second.is_sound, image.is_sound) == (True, True, False)
        assert (first.tokens, second.tokens, second.height) == (512, 8, 8)
        assert [len(levels) for levels in hearing.inputs] == [8 * first.width, 512 * first.width]
        expected = digests(hearing)[:2]
        assert len(set(expected)) == 2

        as_url = {"type": "audio_url", "audio_url": {"url": f"data:audio/wav;base64,{data}"}}
        for path, given in ("responses", part), ("messages", part), ("chat/completions", as_url):
            hearing.say("Yes")
            messages = asking(given)["messages"]
            hearing.server.call(f"/v1/{path}", {"messages": messages, "input": messages})
            assert digests(hearing) == expected


def test_choices_share_a_prompt_with_spans(script):
    reply = chat(script, user_message(PICTURE), n=3)
    assert len(reply["choices"]) == 3
    assert script.prompts[-3:] == [script.prompts[-1]] * 3
    assert reply["usage"]["prompt_tokens"] == len(script.prompts[-1])


@pytest.mark.parametrize(
    ("path", "part"),
    [
        ("chat/completions", image_url("https://example.invalid/a.png")),
        ("chat/completions", image_url("file:///a.png")),
        ("chat/completions", image_url("a.png")),
        ("responses", {"type": "input_image", "file_id": "file-1"}),
        ("messages", {"type": "image", "source": {"type": "url", "url": "http://a.invalid"}}),
        ("messages", {"type": "image", "source": {"type": "file", "file_id": "file_1"}}),
    ],
)
def test_no_address_is_opened(path, part, script):
    messages = asking(part)["messages"]
    status, message = refusal(script, {"messages": messages, "input": messages}, f"/v1/{path}")
    assert status == 400
    assert "[0].content[0]" in message
    assert "send the data" in message


@pytest.mark.parametrize(
    "part",
    [
        image_url("data:image/png;base64,no*base64"),
        image_url("data:image/png;base64,"),
        chat_part(b"<svg/>"),
        chat_part(PICTURE[: len(PICTURE) // 2]),
        chat_part(picture((2000, 1))),
    ],
    ids=["base64", "empty", "format", "cut", "shape"],
)
def test_a_bad_image_fails_a_message_and_is_a_note_in_a_result(part, script):
    status, message = refusal(script, asking(part))
    field, _, cause = message.partition(" cannot be used: ")
    assert (status, field) == (400, "'messages[0].content[0]'")
    chat(script, *tool_loop(part, image_url(URL)))
    assert f"[left out: {cause}]{SEEN}" in shown(script)


def test_a_model_says_what_it_takes(script, sdk, tool_model):
    seeing = {"vision": True, "audio": False}
    assert sdk.models.list().data[0].modalities == seeing
    assert script.server.call("/props")["modalities"] == seeing
    assert script.server.call("/status")["modalities"] == seeing
    with pytest.raises(openai.BadRequestError, match="a sound, which this model cannot take"):
        sdk.chat.completions.create(model="any", messages=[user_message(b"RIFF")])

    with scripted(tool_model, TEMPLATES["hermes"]) as blind:
        assert blind.server.call("/status")["modalities"] == {"vision": False, "audio": False}
        with (
            connect_anthropic(blind.server) as client,
            pytest.raises(anthropic.BadRequestError, match="no vision tower"),
        ):
            client.messages.create(model="any", max_tokens=9, **asking(image_block()))
        chat(blind, *tool_loop(chat_part("A"), image_url(URL)))
        assert "A\n[left out: only text can be read]" in shown(blind)


def test_a_session_of_screenshots_may_pass_the_limit_on_text(script):
    screenshots = [chat_part(OTHER + bytes(100_000)) for _ in range(100)]
    chat(script, *asking(*screenshots)["messages"])
    assert len(script.request.spans) == 100


def test_limits_are_kept(script):
    status, message = refusal(script, asking(*[chat_part(picture((1, 1)))] * 1001))
    assert (status, "limit of 1000" in message) == (400, True)
    text = "a " * (4 << 20)
    status, message = refusal(script, asking(image_url(URL)) | {"user": text})
    assert (status, "without its images" in message) == (413, True)
    assert refusal(script, {"content": text}, "/tokenize")[0] == 413
    with script.server.open("/v1/messages", b"", **{"Content-Length": str(97 << 20)}) as reply:
        assert reply.status == 413


def test_an_answer_does_not_go_on_from_an_image(script):
    messages = [user_message("Go"), user_message(PICTURE) | {"role": "assistant"}]
    status, message = refusal(script, {"messages": messages, "continue_final_message": True})
    assert (status, "has an image" in message) == (400, True)


@pytest.fixture(scope="module")
def real(tower):
    with serve(tower("idefics3"), "--kv-type", "f32") as server:
        yield server


@pytest.mark.parametrize("new_tokens", [0, 2])
def test_a_spans_positions_have_no_scores(new_tokens, real, tiles):
    question = user_message("A", PICTURE, "B")
    chat(tiles, question)
    ask = {"messages": [question], "prompt_logprobs": 0, "max_tokens": new_tokens}
    entries = real.call("/v1/chat/completions", ask)["prompt_logprobs"]
    scored = [int(next(iter(entry))) if entry else SPAN for entry in entries]
    assert scored[1:] == tiles.prompts[-1][1:]


def test_a_stored_image_passes_to_a_new_gateway_and_is_still_cached(real):
    with connect(real) as sdk:
        ask = {"model": "any", "temperature": 0, "max_output_tokens": 4}
        content = [{"type": "input_image", "image_url": URL}]
        first = sdk.responses.create(input=[{"role": "user", "content": content}], **ask)
        ask |= {"input": "Sure?", "previous_response_id": first.id}
        before, gateway = sdk.responses.create(**ask), real.pid("gateway")
        assert larder("upgrade", "--instance", real.instance).returncode == 0
        assert real.pid("gateway") != gateway
        after = sdk.responses.create(**ask)
        assert after.output_text == before.output_text
        assert after.usage.input_tokens == before.usage.input_tokens
        assert after.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens


def childrens_faults(script):
    """The page faults of the gateway's ended children, which grow with each file it decodes."""
    with open(f"/proc/{script.server.process.pid}/stat") as stat:
        return int(stat.read().rpartition(")")[2].split()[8])


def test_a_file_is_decoded_once_for_each_key_and_for_all_its_views(script, tiles):
    def decodes(script, message):
        before = childrens_faults(script)
        chat(script, message)
        return childrens_faults(script) - before

    message = user_message(picture(seed=9))
    other = replace(script, server=replace(script.server, key=KEYS[1]))
    assert [decodes(one, message) > 0 for one in (script, script, other)] == [True, False, True]

    chat(tiles, message)
    tiles.wanted = [0]
    assert decodes(tiles, message) > 0
    tiles.wanted = list(range(1, len(digests(tiles))))
    assert decodes(tiles, message) == 0
    assert len(tiles.inputs) == 6
