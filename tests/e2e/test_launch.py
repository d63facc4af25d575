"""`larder launch`, with stand-ins for the agents. tests/clients runs the real ones."""

import json
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.e2e.support import larder, serve

AGENTS = ["claude", "codex", "aider"]
KEY = "open-sesame"
NAME = """-it's "a" $(model) `x` \\ é*"""
CONTEXT = 320
STAND_IN = f"""#!{sys.executable} -I
import json, os, sys
metadata = os.environ.pop("AIDER_MODEL_METADATA_FILE", None)
shells = ("_", "PWD", "OLDPWD", "SHLVL")
environment = {{name: value for name, value in os.environ.items() if name not in shells}}
seen = {{"arguments": sys.argv[1:], "environment": environment}}
print(json.dumps(seen | {{"metadata": metadata and json.load(open(metadata))}}))
sys.exit(7)
"""


@pytest.fixture(scope="module")
def server(tiny_model):
    flags = ["--api-key", KEY, f"--alias={NAME}", "--context", str(CONTEXT)]
    with serve(tiny_model, *flags) as server:
        yield server


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    folder = tmp_path / "bin"
    folder.mkdir()
    for agent in AGENTS:
        (folder / agent).write_text(STAND_IN)
        (folder / agent).chmod(0o755)
    for name in [name for name in os.environ if name.startswith(("AIDER", "API_", "CLAUDE"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("LARDER_API_KEY", KEY)
    return folder


def launch(server, agent, *arguments, **env):
    result = larder("launch", agent, "--instance", server.instance, *arguments, env=env)
    assert result.returncode == 7, result.stderr
    return json.loads(result.stdout)


def test_claude_gets_the_instance_and_not_the_users_own_account(server):
    own = {"ANTHROPIC_API_KEY": "mine", "ANTHROPIC_MODEL": "opus", "CLAUDE_CODE_USE_BEDROCK": "1"}
    seen = launch(server, "claude", **own)
    assert seen["arguments"] == ["--permission-mode", "default"]
    expected = {
        "ANTHROPIC_BASE_URL": server.url,
        "ANTHROPIC_AUTH_TOKEN": KEY,
        "ANTHROPIC_API_KEY": "",
        "CLAUDE_CODE_USE_BEDROCK": "",
        "ANTHROPIC_MODEL": NAME,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(CONTEXT),
        "API_TIMEOUT_MS": "86400000",
    }
    assert {name: seen["environment"][name] for name in expected} == expected


def test_a_timeout_that_the_user_has_set_wins(server):
    assert launch(server, "claude", API_TIMEOUT_MS="5")["environment"]["API_TIMEOUT_MS"] == "5"


def test_codex_gets_a_provider(server):
    seen = launch(server, "codex")
    assert set(seen["arguments"][::2]) == {"-c"}
    settings = tomllib.loads("\n".join(seen["arguments"][1::2]))
    provider = settings["model_providers"][settings["model_provider"]]
    assert (settings["model"], settings["model_context_window"]) == (NAME, CONTEXT)
    assert (provider["base_url"], provider["wire_api"]) == (f"{server.url}/v1", "responses")
    assert provider["stream_idle_timeout_ms"] == 86_400_000
    assert seen["environment"][provider["env_key"]] == KEY


def test_aider_gets_the_context_in_a_file_outside_the_home(server):
    seen = launch(server, "aider")
    assert seen["arguments"][:2] == ["--model", f"openai/{NAME}"]
    assert seen["metadata"][f"openai/{NAME}"]["max_input_tokens"] == CONTEXT
    assert seen["metadata"][f"openai/{NAME}"]["supports_vision"] is False
    for name in ("OPENAI_API_BASE", "OPENAI_BASE_URL"):
        assert seen["environment"][name] == f"{server.url}/v1"
    assert seen["environment"]["OPENAI_API_KEY"] == KEY
    assert not Path.home().exists()


@pytest.mark.parametrize("agent", AGENTS)
def test_the_printed_recipe_does_the_same_and_ps_shows_no_key(server, agent):
    own = ["--help", "--url", "", "two\nlines", "--", NAME]
    seen = launch(server, agent, "--", *own, API_TIMEOUT_MS="5")
    assert seen["arguments"][-len(own) :] == own
    assert not any(KEY in word for word in seen["arguments"])
    env = {"API_TIMEOUT_MS": "5"}
    recipe = larder("launch", agent, "--print", "--url", f"{server.url}/v1/", "--", *own, env=env)
    by_shell = subprocess.run(
        ["sh"], input=recipe.stdout, env=os.environ | env, capture_output=True, text=True
    )
    assert json.loads(by_shell.stdout) == seen


def test_a_closed_pipe_ends_the_agents_commands_as_usual(server, programs):
    (programs / "codex").write_text("#!/bin/sh\nkill -PIPE $$\n")
    assert larder("launch", "codex", "--url", server.url).returncode == -signal.SIGPIPE


def test_only_a_small_context_gets_a_note_and_no_key_a_placeholder(tiny_model, monkeypatch):
    monkeypatch.delenv("LARDER_API_KEY")
    with serve(tiny_model, "--context", "8192", "--rope-scaling", "yarn:32") as server:
        aider, claude = (larder("launch", a, "--url", server.url) for a in ("aider", "claude"))
    assert aider.stderr == ""
    assert "8192 is small for claude; serve with --context 131072" in claude.stderr
    assert json.loads(claude.stdout)["environment"]["ANTHROPIC_AUTH_TOKEN"] == "none"


def test_errors_name_their_cause(server, programs, tmp_path):
    def error(*arguments, **env):
        result = larder("launch", *arguments, env=env)
        assert result.stdout == ""
        return f"{result.returncode} {result.stderr.splitlines()[-1]}"

    here = ["--instance", server.instance]
    assert error("vim", *here) == "2 larder: unknown agent 'vim'; choose claude, codex or aider"
    assert error(*here) == "2 larder: agent is required; see `larder launch --help`"
    assert "'absent' is not running" in error("aider", "--instance", "absent")
    assert "needs its API key" in error("aider", *here, LARDER_API_KEY="")
    assert error("aider", *here, PATH=str(tmp_path)).startswith("1 larder: aider is not in PATH")
    (programs / "aider").chmod(0o644)
    assert "cannot start aider: Permission denied" in error("aider", *here, PATH=str(programs))
