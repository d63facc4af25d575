"""With only its base URL changed, no client gives up on a first prefill of over ten minutes."""

import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from tests.clients.model import Turn
from tests.clients.programs import User
from tests.clients.stage import KEY, staged
from tests.clients.test_lm_eval import CHOOSE, DOCUMENTS
from tests.clients.webui import chat, through_openai, webui

ANSWER = "Worth the wait."


def claude(user, url):
    environment = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": KEY}
    assert ANSWER in user.run("claude", "--print", "Hello", env=environment)


def anthropic_sdk(user, url):
    """It must take what keeps Claude Code waiting."""
    messages = [{"role": "user", "content": "Hello"}]
    client = anthropic.Anthropic(base_url=url, api_key=KEY)
    with client.messages.stream(model="any", messages=messages, max_tokens=100) as stream:
        message = stream.get_final_message()
    assert (message.content[-1].text, message.stop_reason) == (ANSWER, "end_turn")
    assert message.usage.output_tokens > 0


def codex(user, url):
    command = ["codex", "-c", f"openai_base_url={url}/v1", "exec", "Hello"]
    assert ANSWER in user.run(*command, env={"CODEX_API_KEY": KEY})


def aider(user, url):
    environment = {"OPENAI_API_BASE": f"{url}/v1", "OPENAI_API_KEY": KEY}
    flags = ["--model", "openai/tiny", "--no-show-model-warnings", "--no-gitignore"]
    assert ANSWER in user.run("aider", *flags, "--message", "Hello", env=environment)


def open_webui(user, url):
    with webui(user.home, through_openai(url)) as page:
        chat(page, "Hello", ANSWER)


def lm_eval(user, url):
    user.stage.script = lambda prompt: None
    assert len(user.evaluate(CHOOSE, DOCUMENTS)) == len(DOCUMENTS)


CLIENTS = [claude, anthropic_sdk, codex, aider, open_webui, lm_eval]


@pytest.fixture(scope="module")
def waits(request, first_template, tmp_path_factory):
    """Those of the selected tests, which all run at once."""
    prefill_s = request.config.getoption("prefill")

    def wait(client, home):
        with staged(first_template) as stage:
            stage.script = lambda prompt: Turn("At last.", ANSWER)
            stage.first_prefill_s = prefill_s
            start = time.monotonic()
            client(User(home, stage), stage.server.url)
            assert time.monotonic() - start > prefill_s
            return [request.outcome for request in stage.requests.values()]

    chosen = [i.callspec.params["client"] for i in request.session.items if i.path == request.path]
    with ThreadPoolExecutor(len(chosen)) as pool:
        return {c: pool.submit(wait, c, tmp_path_factory.mktemp(c.__name__)) for c in chosen}


@pytest.mark.parametrize("client", CLIENTS)
def test_no_request_is_given_up(waits, client):
    outcomes = waits[client].result()
    assert outcomes[0] == "answered" and "cancelled" not in outcomes
