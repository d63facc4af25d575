"""A chat in Open WebUI, in Chromium."""

from tests.clients.model import Turn
from tests.clients.programs import chat


def script(prompt):
    if "### Task:" in prompt:  # its own requests, for a title, tags and follow-ups
        return Turn("Be brief.", '{"title": "Jars and shelves", "tags": [], "follow_ups": []}')
    if "And below?" in prompt:
        return Turn("The lower shelf, then.", "Pears lie below.")
    return Turn("The user means the top shelf.", "Plums stand on top.")


def test_two_questions_with_reasoning_and_a_title(one_user, record_property):
    stage = one_user.stage
    stage.script = script
    with one_user.open_webui() as page:
        chat(page, "What is on the shelf?", "Plums stand on top.")
        page.wait_for_function("document.title.includes('Jars and shelves')")
        chat(page, "And below?", "Pears lie below.")
    first, second = (r for r in stage.requests.values() if "### Task:" not in r.prompt)
    assert (first.outcome, second.outcome) == ("answered", "answered")
    assert "Plums stand on top." in second.prompt
    share = min(1, second.reused / len(first.tokens))
    record_property("reuse", f"{share:.1%}, from {len(first.tokens)} tokens")
    assert share >= 0.95
