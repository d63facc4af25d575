"""Runs the clients as scripts/test-clients installs them, with nothing of the user's own."""

import json
import socket
import subprocess
from collections.abc import Mapping
from pathlib import Path

from tests.clients.stage import KEY, Stage
from tests.e2e.support import LARDER, ROOT, Json

CLIENTS = ROOT / ".cache/clients"
PATIENCE_S = 1200
PROGRAM_FOLDERS = [
    "claude/lib/*/site-packages/claude_agent_sdk/_bundled",
    "codex/lib/*/site-packages/codex_cli_bin/bin",
    "aider/bin",
    "lm-eval/bin",
]
NO_TELEMETRY = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "AIDER_ANALYTICS": "false",
    "AIDER_CHECK_UPDATE": "false",
    "AIDER_SHOW_RELEASE_NOTES": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OFFLINE_MODE": "true",  # Open WebUI's
    "ANONYMIZED_TELEMETRY": "false",
}
CODEX_NO_TELEMETRY = """check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
"""


def check_isolation() -> None:
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "use scripts/test-clients"


class User:
    """A new home, with a project in it."""

    def __init__(self, home: Path, stage: Stage) -> None:
        check_isolation()
        self.stage, self.home, self.project = stage, home, home / "project"
        for name in ("project", "tmp", ".codex"):
            (home / name).mkdir(parents=True)
        (home / ".codex/config.toml").write_text(CODEX_NO_TELEMETRY)
        (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        folders = [str(next(CLIENTS.glob(pattern))) for pattern in PROGRAM_FOLDERS]
        self.environment = NO_TELEMETRY | {
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),
            "PATH": ":".join([*folders, "/usr/bin", "/bin"]),
            "LANG": "C.UTF-8",
            "XDG_RUNTIME_DIR": str(stage.runtime),
        }
        self.run("git", "init", "--quiet")

    def run(
        self, *command: str | Path, env: Mapping[str, str] | None = None, stdin: str = ""
    ) -> str:
        """What it printed, on both streams."""
        result = subprocess.run(
            command,
            cwd=self.project,
            env={**self.environment, **(env or {})},
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_S,
            check=False,
        )
        print(result.stdout)  # pytest shows it if the test fails
        outcomes = [request.outcome for request in self.stage.requests.values()]
        assert result.returncode == 0, f"{command} failed after the requests {outcomes}"
        return result.stdout

    def launch(self, agent: str, *arguments: str, stdin: str = "") -> str:
        key = {"LARDER_API_KEY": KEY}
        return self.run(LARDER, "launch", agent, "--", *arguments, env=key, stdin=stdin)

    def evaluate(self, task: Json, documents: list[Json]) -> list[Json]:
        """lm-eval's record of each document of a local task."""
        name, url = task["task"], f"{self.stage.server.url}/v1/completions"
        data = self.project / f"{name}.jsonl"
        data.write_text("".join(json.dumps(document) + "\n" for document in documents))
        source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}}
        (self.project / f"{name}.yaml").write_text(
            json.dumps(task | source | {"test_split": "test"})
        )
        self.run(
            *["lm-eval", "run", "--model", "local-completions"],
            *["--model_args", f"base_url={url},auth_token={KEY}"],
            *["--tasks", f"{name}.yaml", "--output_path", name, "--log_samples"],
            env={"OPENAI_API_KEY": KEY},
        )
        (samples,) = self.project.glob(f"{name}/**/samples_*.jsonl")
        return [json.loads(line) for line in samples.read_text().splitlines()]
