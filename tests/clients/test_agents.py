"""Each agent reads a file, edits it, answers and takes a second request, on a growing prompt."""

import itertools
import re

import pytest

from tests.clients.model import CONTEXT, Turn
from tests.clients.stage import KEY

# Long enough that to compute the tool loop again is to reuse less than 95%.
NOTES = "".join(f"Shelf {n} holds {n * 7} jars of plums.\n" for n in range(150))
BEFORE, AFTER = "The door is shut.", "The door is open."
PATCH = f"*** Begin Patch\n*** Update File: notes.txt\n@@\n-{BEFORE}\n+{AFTER}\n*** End Patch\n"
READ = "I must read the notes first."
EDIT = "Now I know which line to change."
ANSWERS = [Turn("That worked.", "I opened the door."), Turn("I have read that.", "Plums, in jars.")]
QUESTIONS = ["Open the door in my notes.", "What is on the shelves?"]


@pytest.fixture
def notes(user):
    path = user.project / "notes.txt"
    path.write_text(f"{NOTES}{BEFORE}\n")
    user.run("git", "add", ".")
    user.run("git", "commit", "--quiet", "--message", "Count the jars")
    return path


@pytest.fixture
def shares(user, notes, record_property):
    """Checks that the task was done, and gives each later turn's share of reuse."""

    def check(printed, turns):
        requests = list(user.stage.requests.values())
        assert [request.outcome for request in requests] == turns * ["answered"]
        assert all(answer.text in printed for answer in ANSWERS)
        assert notes.read_text() == f"{NOTES}{AFTER}\n"
        assert "Shelf 149 holds" not in requests[0].prompt
        for text in ("Shelf 149 holds", ANSWERS[0].text, *QUESTIONS):
            assert text in requests[-1].prompt
        found = [min(1, b.reused / len(a.tokens)) for a, b in itertools.pairwise(requests)]
        figures = " ".join(f"{share:.1%}" for share in found)
        record_property("reuse", f"{figures}, from {len(requests[0].tokens)} tokens")
        return found

    return check


def assert_reused(stage, shares):
    """The second request may cost the loop before it only if the template drops its reasoning."""
    assert min(shares if stage.format.can_keep_reasoning() else shares[:-1]) >= 0.95
    requests = list(stage.requests.values())
    assert requests[-1].reused >= 0.95 * len(requests[0].tokens)


def test_claude_code(user, notes, shares):
    search = {"query": "select:NotebookEdit", "max_results": 1}
    edit = {"file_path": str(notes), "old_string": BEFORE, "new_string": AFTER}
    user.stage.play(
        Turn(READ, tool="Read", arguments={"file_path": str(notes)}),
        Turn("Is there a better tool?", tool="ToolSearch", arguments=search),
        Turn(EDIT, tool="Edit", arguments=edit),
        *ANSWERS,
    )
    flags = ["--print", "--permission-mode", "acceptEdits", "--output-format", "json"]
    printed = user.launch("claude", *flags, QUESTIONS[0])
    printed += user.launch("claude", *flags, "--continue", QUESTIONS[1])
    assert_reused(user.stage, shares(printed, 5))
    assert f'"contextWindow":{CONTEXT}' in printed
    prompts = [request.prompt for request in user.stage.requests.values()]
    assert ["notebook_path" in prompt for prompt in prompts] == [False, False, True, True, True]


def run_codex(run, *flags):
    start = [*flags, "exec", "--sandbox", "workspace-write"]
    return run(*start, QUESTIONS[0]) + run(*start, "resume", "--last", QUESTIONS[1])


def test_codex(user, shares):
    """With a model that it does not know, it offers functions, a namespace and web search."""
    turns = [
        Turn(READ, tool="exec_command", arguments={"cmd": "cat notes.txt"}),
        Turn("Is a helper still at work?", arguments={"target": "nobody"}),
        Turn(EDIT, tool="exec_command", arguments={"cmd": f"apply_patch <<'END'\n{PATCH}END"}),
        *ANSWERS,
    ]

    def script(prompt):
        turn = turns.pop(0)
        if turn.arguments and not turn.tool:
            turn.tool = re.search(r"multi_agent_v1[\w.]*close_agent", prompt)[0]
        return turn

    user.stage.script = script
    printed = run_codex(lambda *arguments: user.launch("codex", *arguments))
    assert_reused(user.stage, shares(printed, 5))
    # Only the namespace's own handler says this.
    assert "invalid agent id nobody" in list(user.stage.requests.values())[-1].prompt


def test_codex_with_its_patch_tool(user, shares):
    """For this model's name it offers the custom tool `apply_patch`."""
    user.stage.play(
        Turn(READ, tool="exec_command", arguments={"cmd": "cat notes.txt"}),
        Turn(EDIT, tool="apply_patch", arguments={"input": PATCH}),
        *ANSWERS,
    )
    printed = run_codex(lambda *rest: user.launch("codex", *rest), "-c", "model=gpt-5.5")
    assert_reused(user.stage, shares(printed, 4))


def test_codex_with_only_its_base_url(user, shares):
    """For its default model the tools come among the input, and the model writes JavaScript."""
    read = 'text((await tools.exec_command({cmd: "cat notes.txt"})).output)'
    user.stage.play(
        Turn(READ, tool="exec", arguments={"input": read}),
        Turn(EDIT, tool="exec", arguments={"input": f"text(await tools.apply_patch(`{PATCH}`))"}),
        *ANSWERS,
    )
    printed = run_codex(
        lambda *arguments: user.run("codex", *arguments, env={"CODEX_API_KEY": KEY}),
        *["-c", f"openai_base_url={user.stage.server.url}/v1"],
    )
    assert_reused(user.stage, shares(printed, 4))


def test_aider(user, shares):
    """It moves the files and its reminder on each turn, so only what precedes them is reused."""
    edit = f"notes.txt\n```\n<<<<<<< SEARCH\n{BEFORE}\n=======\n{AFTER}\n>>>>>>> REPLACE\n```\n"
    user.stage.play(
        Turn(READ, "Please add notes.txt to the chat."),
        Turn(EDIT, f"{ANSWERS[0].text}\n\n{edit}"),
        Turn("A short subject will do.", "Open the door"),
        ANSWERS[1],
    )
    flags = ["--yes-always", "--no-pretty", "--no-gitignore", "--edit-format", "diff"]
    printed = user.launch("aider", *flags, stdin="\n".join([*QUESTIONS, "/tokens", "/exit\n"]))
    assert user.run("git", "log", "-1", "--format=%s") == "Open the door\n"
    del user.stage.requests[list(user.stage.requests)[2]]  # the commit's message has its own prompt
    shares(printed, 3)
    assert f"{CONTEXT:,} tokens max context window size" in printed
    for request in list(user.stage.requests.values())[1:]:
        assert "I switched to a new code base" in user.stage.text(request.tokens[: request.reused])
