"""What real clients do, with the real services."""

import json
import os
import pty
import re
import signal
import subprocess

import anthropic
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.compare.tool_formats import QUESTION
from tests.e2e.continuity import ask, held, prompt, replace
from tests.e2e.scripted import scripted
from tests.e2e.sdks import connect, connect_anthropic
from tests.e2e.support import LARDER, larder, private_instance, serve, wait_until
from tests.fixtures.tool_templates import TEMPLATES

ASK = {"model": "any", "messages": QUESTION, "max_tokens": 12, "extra_body": {"temperature": 0}}
PAGE = "https://chat.example.org"


@pytest.fixture(scope="module")
def server(tiny_model):
    with serve(tiny_model) as running:
        yield running


def metrics(server):
    with server.open("/metrics") as reply:
        families = list(text_string_to_metric_families(reply.read().decode()))
    return {
        (s.name.removeprefix("larder_"), *s.labels.values()): s.value
        for f in families
        for s in f.samples
    }


def test_the_three_protocols_give_one_answer_streamed_or_not(server):
    with connect(server) as sdk, connect_anthropic(server) as claude:
        text = sdk.chat.completions.create(**ASK).choices[0].message.content
        assert claude.messages.create(**ASK).content[0].text == text
        with claude.messages.stream(**ASK) as stream:
            assert "".join(stream.text_stream) == text
            assert stream.get_final_message().usage.cache_read_input_tokens > 0
        body = {"model": "any", "input": "Go on.", "max_output_tokens": 12, "temperature": 0}
        assert sdk.responses.create(**body).output_text == text
        events = list(sdk.responses.create(**body, stream=True))
        assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == text
        assert events[-1].type == "response.incomplete"
        assert sdk.models.retrieve("any").id == claude.models.list().data[0].id


def test_several_choices_and_prompts(server):
    body = {"model": "any", "max_tokens": 6, "seed": 4, "extra_body": {"ignore_eos": True}}
    with connect(server) as sdk:
        alone = [
            sdk.completions.create(**body | {"seed": seed}, prompt=text).choices[0].text
            for text in ("a", "b")
            for seed in (4, 5)
        ]
        together = sdk.completions.create(**body, prompt=["a", "b"], n=2)
        assert [choice.text for choice in together.choices] == alone
        assert (together.usage.prompt_tokens, together.usage.completion_tokens) == (2, 24)
        whole = sdk.chat.completions.create(**body, messages=QUESTION, n=3)
        streamed = ["", "", ""]
        for chunk in sdk.chat.completions.create(**body, messages=QUESTION, n=3, stream=True):
            streamed[chunk.choices[0].index] += chunk.choices[0].delta.content
        assert streamed == [choice.message.content for choice in whole.choices]
        assert len(set(streamed)) == 3


def test_a_title_request_between_two_turns_costs_the_chat_nothing(server):
    def chat(messages):
        return server.call("/v1/chat/completions", {"messages": messages, "max_tokens": 2})["usage"]

    turn = [{"role": "user", "content": 8 * "Tell me about the harbour. "}]
    first = chat(turn)
    chat([{"role": "user", "content": "Give this chat a title."}])
    second = chat([*turn, {"role": "assistant", "content": "No."}, *QUESTION])
    assert second["prompt_tokens_details"]["cached_tokens"] >= first["prompt_tokens"]


def test_a_recurrent_model_resumes_though_the_template_drops_its_reasoning(oracle, tmp_path):
    (tmp_path / "chat.jinja").write_text(TEMPLATES["hermes"])
    turn = [{"role": "user", "content": 8 * "Tell me about the harbour. "}]
    with serve(oracle("qwen3_5_moe"), "--chat-template", tmp_path / "chat.jinja") as server:
        first, second = (
            server.call(
                "/v1/chat/completions",
                {"messages": messages, "max_tokens": 9, "reasoning_effort": "low"},
            )["usage"]
            for messages in (turn, [*turn, {"role": "assistant", "content": "No."}, *QUESTION])
        )
    assert second["prompt_tokens_details"]["cached_tokens"] > first["prompt_tokens"] - 32 > 0


def test_a_prefill_that_is_given_up_stops_and_is_kept(tiny_model):
    tokens = prompt(9, 4000)
    with serve(tiny_model, "--prefill-chunk", "1", "--rope-scaling", "linear:16") as server:
        chunks = server.stream("/v1/completions", {"prompt": tokens, "return_progress": True})
        next(chunk for chunk in chunks if chunk["prompt_progress"]["processed"] > 20)
        with held(server.pid("compute")):
            assert server.call("/health") == {"status": "ok"}
            assert metrics(server)["requests_in_flight",] == 1
            chunks.close()
            wait_until(
                lambda: metrics(server)["answers_total", "cancelled"] == 1, "the cancellation"
            )
        assert 20 <= ask(server, tokens)[0] < 3999


def test_metrics_and_request_ids(tiny_model, capfd):
    with serve(tiny_model, "--expert-cache", "50%") as server:
        with server.open(
            "/v1/completions", {"prompt": "a secret", "max_tokens": 5, "ignore_eos": True}
        ) as reply:
            request_id = reply.headers["X-Request-Id"]
            assert json.load(reply)["id"].endswith(request_id.removeprefix("req_"))
        with server.open("/absent") as reply:
            assert reply.headers["X-Request-Id"] not in (None, request_id)
        replace(server, "compute")
        found, store = metrics(server), server.store()
        assert found["time_to_first_token_seconds_bucket", "+Inf"] == 1
        assert found["time_between_tokens_seconds_count",] == 4
        assert found["expert_misses_total",] == store["misses"] > 0
        assert found["read_bytes_total",] == store["bytes_read"]
        assert [found["restarts_total", name] for name in ("loader", "compute", "gateway")] == [
            0,
            1,
            0,
        ]
        layers = server.call("/experts")["layers"]
        assert [len(layer["heat"]) for layer in layers] == [8, 1, 8]
        assert sum(layer["tiers"].count("1") for layer in layers) == store["experts_resident"]
        replace(server, "gateway")
        assert server.call("/status")["restarts"] == {"loader": 0, "compute": 1, "gateway": 1}
    log = capfd.readouterr().err
    assert re.search(f"{request_id}: .* 5 generated", log)
    assert "secret" not in log


def test_only_listed_hosts_and_pages_are_served(tiny_model, tmp_path):
    (tmp_path / "settings.yaml").write_text(
        f"allow-origins:\n  - {PAGE.upper()}/\napi-key: sesame\n"
    )
    with serve(
        tiny_model, "--config", tmp_path / "settings.yaml", "--allow-hosts", "Box.lan"
    ) as server:

        def get(path, **headers):
            with server.open(path, **{"x-api-key": "sesame"} | headers) as reply:
                return reply.status, reply.headers["Access-Control-Allow-Origin"]

        assert get("/status", Origin=PAGE) == (200, PAGE)
        assert get("/status", Origin=PAGE, **{"x-api-key": "wrong"}) == (401, PAGE)
        assert get("/status", Origin=f"{PAGE}.evil") == (403, None)
        assert get("/status", Host="box.lan:80") == (200, None)
        assert get("/", Host="other.lan") == (403, None)
        assert get("/", **{"x-api-key": ""}) == (200, None)
        assert get("/metrics", **{"x-api-key": ""}) == (401, None)
        with (
            connect_anthropic(server, "wrong") as claude,
            pytest.raises(anthropic.AuthenticationError),
        ):
            claude.messages.create(**ASK)
        with connect_anthropic(server, "sesame") as claude:
            assert claude.messages.create(**ASK).content
            asked = {"Origin": PAGE, "Access-Control-Request-Headers": "x-api-key"}
            preflight = claude._client.options(f"{server.url}/v1/messages", headers=asked)
        assert (preflight.status_code, preflight.headers["Access-Control-Allow-Headers"]) == (
            204,
            "x-api-key",
        )


def test_a_broken_chat_template_file_stops_the_start(tiny_model, tmp_path):
    (tmp_path / "t.jinja").write_text("{% if %}")
    result = larder(
        "serve",
        tiny_model,
        "--port",
        "0",
        "--instance",
        private_instance(),
        "--chat-template",
        tmp_path / "t.jinja",
    )
    assert result.returncode == 1
    assert "t.jinja: chat template" in result.stderr


@pytest.fixture
def script(tool_model):
    with scripted(tool_model, TEMPLATES["hermes"]) as running:
        yield running


def test_run_reads_a_pipe_and_resumes_a_session(script, tmp_path):
    session = tmp_path / "chat.json"
    flags = ("--url", script.server.url, "--session", session)
    script.say("<think>Hm.</think>Two.")
    first = larder("run", *flags, "--system-prompt", "Count.", stdin="\ufeffOne,\r\nand?\r\n")
    assert (first.stdout, first.stderr.splitlines()[0]) == ("Two.\n", "Hm.")
    assert session.stat().st_mode & 0o777 == 0o600
    script.say("Three.")
    assert larder("chat", *flags, stdin="And?\n").stdout == "Three.\n"
    words = " ".join(re.sub(r"<\|\w+\|>", " ", script.last_prompt()).split())
    assert words.startswith("system Count. user One, and? assistant <think> Hm. </think> Two. user")
    assert "\r" not in script.last_prompt()

    session.write_text('{"version": 3}')
    assert "has version 3" in larder("run", *flags, "-p", "Hi").stderr
    assert session.read_text() == '{"version": 3}'


def test_chat_takes_a_paste_whole_and_dims_reasoning(script):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""}
    command = [LARDER, "chat", "--url", script.server.url]
    with subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    ) as chat:
        os.close(theirs)
        shown = b""
        try:
            while b"> " not in shown:
                shown += os.read(ours, 4096)
            script.say(script.ids("<think>") + script.ids("H") + script.ids("</think>Seen."))
            os.write(ours, b"Read \x1b[200~one\r\ttwo\x1b[201~ please\r")
            while b"tokens" not in shown.partition(b"Seen.")[2]:
                shown += os.read(ours, 4096)
        finally:
            chat.send_signal(signal.SIGTERM)
    os.close(ours)
    assert b"\x1b[2mH\x1b[0m" in shown
    assert "Read one\n\ttwo please" in script.last_prompt()


def test_what_agents_send_gets_through_a_strict_template(tiny_model):
    template = (
        "{% set effort = reasoning_effort | default('xhigh') %}"
        "{% if effort not in ('low', 'xhigh') %}{{ raise_exception('Bad effort') }}{% endif %}"
        "{{ effort }} {{ enable_thinking }}"
        "{% for tool in tools or [] %}{{ ' //' + tool.function.description }}"
        "{{ tool.function.name }}{% endfor %}"
        " {{ messages[-1].content }}"
    )
    result = [{"type": "text", "text": "A cat:"}, {"type": "image", "source": {}}]
    block = {"type": "tool_result", "tool_use_id": "1", "content": result}
    said = [{"role": "user", "content": "Hi"}]
    with scripted(tiny_model, template) as script:
        for path, body, expected in [
            ("chat/completions", {"reasoning_effort": "minimal"}, "low True Hi"),
            ("chat/completions", {"reasoning_effort": "none"}, "low False Hi"),
            ("chat/completions", {"tools": [{"function": {"name": "f"}}]}, "xhigh  //f Hi"),
            ("messages", {"output_config": {"effort": "high"}}, "xhigh False Hi"),
            ("messages", {"thinking": {"type": "between_tools"}}, "xhigh False Hi"),
            (
                "messages",
                {"messages": [{"role": "user", "content": [block]}]},
                "xhigh False A cat:\n[left out: only text can be read]",
            ),
        ]:
            script.say("So")
            script.server.call(f"/v1/{path}", {"messages": said, "max_tokens": 5} | body)
            assert script.last_prompt() == expected
