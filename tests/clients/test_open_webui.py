"""Open WebUI, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.clients.model import Turn, write_model
from tests.clients.recorder import recorded
from tests.clients.stage import staged
from tests.clients.webui import chat, start_chat, through_ollama, through_openai, upload, webui
from tests.e2e.support import serve
from tests.fixtures.tokenizer import CHATML

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
FACT = "The spare key to the cellar hangs behind the copper kettle."
QUESTION = "Where is the key to the basement?"
FRUITS = ["plums", "pears", "quinces", "figs", "cherries", "apricots", "damsons", "medlars"]
WAYS = ["dried", "pickled", "bottled", "candied", "stewed"]


def script(prompt):
    if "### Task:" in prompt:  # its own requests, for a title, tags and follow-ups
        return Turn("Be brief.", '{"title": "Jars and shelves", "tags": [], "follow_ups": []}')
    if "And below?" in prompt:
        return Turn("The lower shelf, then.", "Pears lie below.")
    return Turn("The user means the top shelf.", "Plums stand on top.")


def test_two_questions_with_reasoning_and_a_title(first_template, tmp_path, record_property):
    with (
        staged(first_template) as stage,
        webui(tmp_path, through_openai(stage.server.url)) as page,
    ):
        stage.script = script
        chat(page, "What is on the shelf?", "Plums stand on top.")
        page.wait_for_function("document.title.includes('Jars and shelves')")
        chat(page, "And below?", "Pears lie below.")
    first, second = (r for r in stage.requests.values() if "### Task:" not in r.prompt)
    assert (first.outcome, second.outcome) == ("answered", "answered")
    assert "Plums stand on top." in second.prompt
    share = min(1, second.reused / len(first.tokens))
    record_property("reuse", f"{share:.1%}, from {len(first.tokens)} tokens")
    assert share >= 0.95


def handbook():
    """Forty paragraphs of which no two fit one chunk, and the fact among them."""
    paragraphs = [
        f"The {way} {fruit} keep until spring, if they are picked ripe on a dry day. " * 8
        for fruit in FRUITS
        for way in WAYS
    ]
    fact = f"{FACT} " + "Put it back there after you have shut the door downstairs. " * 9
    return [text.strip() for text in (*paragraphs[:27], fact, *paragraphs[27:])]


@pytest.fixture
def chat_models(pytestconfig, tmp_path):
    """Each one's name, and where it is. Those that are not real have random weights."""
    if real := pytestconfig.getoption("chat_models"):
        return {name: name for name in real.split(",")}
    for name in ("first-tiny", "second-tiny"):
        write_model(tmp_path / name, CHATML)
    return {name: str(tmp_path / name) for name in ("first-tiny", "second-tiny")}


@pytest.mark.parametrize("connect", [through_openai, through_ollama])
def test_two_models_and_a_document(connect, chat_models, tmp_path, pytestconfig):
    chunks = handbook()
    (tmp_path / "handbook.txt").write_text("\n\n".join(chunks))
    models = ",".join([*chat_models.values(), EMBEDDER])
    tasks = ("TITLE", "TAGS", "FOLLOW_UP", "RETRIEVAL_QUERY")
    settings = {f"ENABLE_{task}_GENERATION": "false" for task in tasks}
    is_real = bool(pytestconfig.getoption("chat_models"))
    if is_real:  # the built-in tools are 8,000 tokens of every prompt
        settings["DEFAULT_MODEL_METADATA"] = '{"capabilities": {"builtin_tools": false}}'
    with (
        serve(f"--models={models}", "--memory", "5G", "-n", "48", "--temperature", "0") as server,
        recorded(server) as (url, calls),
        webui(tmp_path, connect(url) | settings | {"RAG_EMBEDDING_MODEL": EMBEDDER}) as page,
    ):
        for i, name in enumerate(chat_models):
            start_chat(page, name)
            reply = chat(page, "What is the capital of France?")
            assert (calls[-1].body["model"], calls[-1].status) == (name, 200), calls[-1].reply
            expect(reply.locator("#response-content-container")).not_to_be_empty()
            page.screenshot(path=tmp_path / f"chat-{i}.png")

        start_chat(page, next(iter(chat_models)))
        upload(page, tmp_path / "handbook.txt")
        reply = chat(page, QUESTION)
        expect(reply.get_by_label("Toggle 1 source")).to_be_visible()
        if is_real:
            expect(reply).to_contain_text("copper kettle")

        assert {call.status for call in calls} == {200}
        embedded = [call.body for call in calls if "/embed" in call.path]
        assert {body["model"] for body in embedded} == {EMBEDDER}
        *stored, query = (text for body in embedded for text in body["input"])
        assert sorted(stored) == sorted(chunks) and QUESTION in query
        asked = {key: calls[-1].body[key] for key in ("model", "messages")}
        prompt = server.call("/apply-template", asked)["prompt"]
        found = sorted((chunk for chunk in chunks if chunk in prompt), key=prompt.index)
        assert len(found) == 3 and found[0].startswith(FACT)
