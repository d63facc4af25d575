"""Runs the clients as scripts/test-clients installs them, with nothing of the user's own."""

import json
import shutil
import socket
import subprocess
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from tests.clients.stage import KEY, Stage
from tests.e2e.support import LARDER, ROOT, Json

CLIENTS = ROOT / ".cache/clients"
PATIENCE_S = 1200
PROGRAM_FOLDERS = [
    "claude/lib/*/site-packages/claude_agent_sdk/_bundled",
    "codex/lib/*/site-packages/codex_cli_bin/bin",
    "aider/bin",
    "lm-eval/bin",
    "open-webui/bin",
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


class User:
    """A new home, with a project in it."""

    def __init__(self, home: Path, stage: Stage) -> None:
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "use scripts/test-clients"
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

    @contextmanager
    def open_webui(self) -> Iterator[Page]:
        """Its first page, in Chromium."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        environment = self.environment | {
            "OPENAI_API_BASE_URL": f"{self.stage.server.url}/v1",
            "OPENAI_API_KEY": KEY,
            "DATA_DIR": str(self.home / "data"),
            "WEBUI_AUTH": "false",
            "ENABLE_OLLAMA_API": "false",
            "RAG_EMBEDDING_ENGINE": "openai",  # its own engine is in excluded.txt
        }
        command = ["open-webui", "serve", "--host", "127.0.0.1", "--port", str(port)]
        with (
            subprocess.Popen(command, cwd=self.home, env=environment) as server,
            sync_playwright() as playwright,
        ):
            try:
                await_page(f"http://127.0.0.1:{port}/health", server)
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page()
                page.set_default_timeout(120_000)
                page.goto(f"http://127.0.0.1:{port}")
                page.get_by_role("button", name="Okay, Let's Go!").click()
                yield page
            finally:
                server.kill()


def await_page(url: str, server: "subprocess.Popen[bytes]") -> None:
    for _ in range(PATIENCE_S):
        try:
            urllib.request.urlopen(url).close()
            return
        except OSError:
            with suppress(subprocess.TimeoutExpired):
                raise AssertionError(f"the server ended with status {server.wait(1)}") from None
    raise AssertionError(f"gave up waiting for {url}")


def chat(page: Page, question: str, answer: str) -> None:
    """Asks in Open WebUI, and returns when the page shows the answer as finished."""
    page.locator("#chat-input").fill(question)
    page.keyboard.press("Enter")
    reply = page.locator("[id^=message-]").filter(has_text=answer).last
    reply.get_by_label("Regenerate").first.wait_for(state="attached", timeout=1000 * PATIENCE_S)
