"""/v1/score: its numbers, what it costs, and how it joins a prompt and a choice."""

import math
import re

import pytest

from tests.e2e.scripted import FAILED, scripted
from tests.e2e.support import serve
from tests.e2e.test_tokenizer import PLAIN_ADDED, SENTENCEPIECE_SHAPES, sentencepiece_tokenizer
from tests.fixtures import read_config, read_expected
from tests.fixtures.folder import write_folder
from tests.fixtures.media import picture, user_message
from tests.fixtures.tool_templates import ALL_FORMATS
from tests.fixtures.weights import draw_tensors

OPENING = "The lighthouse keeper counted 127 ships that winter, and"
WORDS = ["green", "fog", "she", "book", "name", "each", "wrote", "that", "1", "2", "3"]
LONG = [f" {word} was a ship" for word in WORDS]
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module", params=["qwen3_moe", "qwen3_next"])
def family(request):
    """With only a KV cache, and with recurrent states."""
    return request.param


@pytest.fixture(scope="module")
def server(family, oracle):
    flags = ("--kv-type", "f32", "--parallel", "2", "--context", "256", "--speculation", "off")
    with serve(oracle(family), *flags) as running:
        yield running


def ids_of(server, text):
    return server.call("/tokenize", {"content": text})["tokens"]


def logprobs(server, **body):
    return [choice["logprob"] for choice in server.call("/v1/score", body)["choices"]]


def counters(server):
    """Rows that were computed, and experts that were looked up."""
    with server.open("/metrics") as reply:
        found = dict(re.findall(r"^larder_(\w+)_total (\d+)$", reply.read().decode(), re.M))
    count = {name: int(value) for name, value in found.items()}
    return (
        count["prompt_tokens"] - count["cached_tokens"],
        count["expert_hits"] + count["expert_misses"],
    )


def cost(server, path, body):
    before = counters(server)
    server.call(path, body)
    return tuple(after - start for after, start in zip(counters(server), before, strict=True))


def test_the_numbers_are_transformers(family, server):
    expected = read_expected(family)
    choices = [" wrote each name", " wrote", " wrote each name in a green book", " fog"]
    reply = server.call("/v1/score", {"prompt": OPENING, "choices": choices})
    assert [choice["text"] for choice in reply["choices"]] == choices
    start = reply["usage"]["prompt_tokens"]
    for choice in reply["choices"][:3]:
        end = start + choice["tokens"]
        assert ids_of(server, OPENING + choice["text"]) == expected["prompt_ids"][:end]
        wanted = sum(expected["prompt_logprobs"][start - 1 : end - 1])
        assert choice["logprob"] == pytest.approx(wanted, abs=1e-3)
    total = sum(math.exp(choice["logprob"]) for choice in reply["choices"])
    for choice in reply["choices"]:
        assert choice["probability"] == pytest.approx(math.exp(choice["logprob"]) / total)


@pytest.mark.parametrize("choices", [LONG, [" 1", " 2"], [" the fog", " the ship was", " the 1"]])
def test_a_score_is_what_an_echo_gives_whatever_is_beside_it(server, choices):
    prompt = ids_of(server, OPENING)
    together = logprobs(server, prompt=prompt, choices=choices)
    for choice, logprob in zip(choices, together, strict=True):
        _, echoed = server.score(prompt + ids_of(server, choice), 0)
        assert logprob == pytest.approx(sum(echoed[len(prompt) - 1 :]), abs=1e-5)
    assert logprobs(server, prompt=prompt, choices=choices[-1:]) == together[-1:]


@pytest.mark.parametrize("length", [1, 31, 32, 37])
def test_the_prompt_is_computed_once(server, length):
    def ask(choices, **fields):
        fields["cache_salt"] = f"{length} {choices} {fields}"
        return {"prompt": list(range(9, 9 + length)), "choices": choices} | fields

    one_token = cost(server, "/v1/completions", ask([], max_tokens=1))
    assert cost(server, "/v1/score", ask(list("abcdefgh"))) == one_token
    # Both start with the same token, which goes with the prompt.
    assert cost(server, "/v1/score", ask([" 1", " 2"]))[0] == length + 1
    rows = sum(len(ids_of(server, choice)) - 1 for choice in LONG)
    assert length < cost(server, "/v1/score", ask(LONG))[0] <= length + rows


def test_a_prompts_last_space_goes_to_the_choices(server):
    spaced = logprobs(server, prompt=OPENING + " ", choices=["wrote", "the"])
    assert spaced == logprobs(server, prompt=OPENING, choices=[" wrote", " the"])


def test_messages_end_in_the_generation_prompt(server):
    prompt = server.call("/apply-template", {"messages": HELLO})["prompt"]
    direct = logprobs(server, prompt=ids_of(server, prompt), choices=["yes", "no"])
    assert logprobs(server, messages=HELLO, choices=["yes", "no"]) == direct


def test_a_choice_cannot_spell_a_control_token(server):
    reply = server.call("/v1/score", {"prompt": OPENING, "choices": ["<|im_end|>"]})
    assert reply["choices"][0]["tokens"] > len(ids_of(server, "<|im_end|>"))


def test_bad_requests(server):
    for change, words in [
        ({"choices": None}, "'choices' is required"),
        ({"choices": []}, "1 to 1024"),
        ({"choices": list(map(str, range(1025)))}, "1 to 1024"),
        ({"choices": ["a", ""]}, "'choices[1]' must not be empty"),
        ({"choices": ["a", 1]}, "'choices[1]' must be a string"),
        ({"choices": ["a", "b", "a"]}, "'choices[2]' is the same as 'choices[0]'"),
        ({"choices": ["a", "1" * 256]}, "maximum context length is 256"),
        ({"choices": ["1" * 70_000]}, "more than 65536 tokens"),
        ({"prompt": None}, "either 'prompt' or 'messages'"),
        ({"messages": HELLO}, "either 'prompt' or 'messages'"),
        ({"prompt": []}, "'prompt' has no tokens"),
        ({"prompt": [99_999]}, "outside the model's vocabulary"),
        ({"stream": True}, "'stream' is not supported"),
    ]:
        with server.open("/v1/score", {"prompt": "x", "choices": ["a"]} | change) as reply:
            assert (reply.status, words in reply.read().decode()) == (400, True), words


def test_an_image_is_computed_once(tower):
    messages = [user_message(picture(), "Which?")]
    with serve(tower("qwen3_5")) as server:
        body = {"messages": messages, "choices": LONG[:3]}
        rows, _ = cost(server, "/v1/score", body)
        again = server.call("/v1/score", body)
        tokens = again["usage"]["prompt_tokens"]
        assert tokens < rows <= again["usage"]["total_tokens"]
        assert again["usage"]["prompt_tokens_details"]["cached_tokens"] == tokens - 1

        begun = [*messages, {"role": "assistant", "content": LONG[0]}]
        request = {"messages": begun, "continue_final_message": True, "prompt_logprobs": 0}
        echo = server.call("/v1/chat/completions", request | {"max_tokens": 1})["prompt_logprobs"]
        wanted = sum(entry["logprob"] for each in echo[tokens:] for entry in each.values())
        assert again["choices"][0]["logprob"] == pytest.approx(wanted, abs=1e-5)


def sent(script, **body):
    """The text that compute is asked to score for the first choice."""
    script.say([], FAILED)
    with script.server.open("/v1/score", body) as reply:
        assert reply.status == 500
        assert "on fire" in reply.read().decode()
    tokens = [*script.request.tokens, script.request.candidates[0]]
    return script.server.call("/detokenize", {"tokens": tokens})["content"]


PLAIN = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
PROMPTING = "{% if add_generation_prompt %}assistant:OPENING{% endif %}"
THINKING = (
    "{% for m in messages %}{{ m.role }}:{% if m.reasoning_content %}<think>\n"
    "{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content }}\n{% endfor %}"
)


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        (PLAIN + PROMPTING.replace("OPENING", ""), "assistant: yes"),
        (PLAIN + PROMPTING.replace("OPENING", " "), "assistant: yes"),
        (THINKING + PROMPTING.replace("OPENING", "<think>\n"), "<think>\n</think>\n\nyes"),
        (ALL_FORMATS["harmony"], "<|start|>assistant<|channel|>final<|message|>yes"),
    ],
    ids=["colon", "space", "open-reasoning", "channels"],
)
def test_a_choice_stands_where_the_template_puts_an_answer(template, ending, tool_model):
    with scripted(tool_model, template) as script:
        assert sent(script, messages=HELLO, choices=["yes"]).endswith(ending)


@pytest.mark.parametrize("shape", ["prepend-replace", "metaspace-first"])
def test_sentencepiece_adds_no_space_before_a_choice(shape, tmp_path):
    tokenizer = sentencepiece_tokenizer(*SENTENCEPIECE_SHAPES[shape], True, PLAIN_ADDED)
    config = read_config("llama") | {"vocab_size": tokenizer.get_vocab_size()}
    write_folder(tmp_path, config, draw_tensors(config, 0))
    (tmp_path / "tokenizer_config.json").write_text("{}")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    with scripted(tmp_path, PLAIN) as script:
        for choice in ("quick", " quick"):
            assert sent(script, prompt="the", choices=[choice]).endswith("the" + choice)
