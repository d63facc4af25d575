"""Runs Open WebUI as scripts/test-clients installs it, and uses it in Chromium."""

import shutil
import socket
import subprocess
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from playwright.sync_api import Locator, Page, sync_playwright

from tests.clients.programs import CLIENTS, NO_TELEMETRY, PATIENCE_S, check_isolation
from tests.clients.stage import KEY


def through_openai(url: str) -> dict[str, str]:
    return {
        "ENABLE_OLLAMA_API": "false",
        "OPENAI_API_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": KEY,
        "RAG_EMBEDDING_ENGINE": "openai",  # its own engine is in excluded.txt
        "RAG_OPENAI_API_BASE_URL": f"{url}/v1",  # which is OpenAI's own by default
        "RAG_OPENAI_API_KEY": KEY,
    }


def through_ollama(url: str) -> dict[str, str]:
    """To a server that needs no key."""
    return {"ENABLE_OPENAI_API": "false", "OLLAMA_BASE_URL": url, "RAG_EMBEDDING_ENGINE": "ollama"}


def await_page(url: str, server: "subprocess.Popen[bytes]") -> None:
    for _ in range(PATIENCE_S):
        try:
            urllib.request.urlopen(url).close()
            return
        except OSError:
            with suppress(subprocess.TimeoutExpired):
                raise AssertionError(f"the server ended with status {server.wait(1)}") from None
    raise AssertionError(f"gave up waiting for {url}")


@contextmanager
def webui(home: Path, settings: Mapping[str, str]) -> Iterator[Page]:
    """Its first page. The last is left in `home`, as a screenshot."""
    check_isolation()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    own = {"HOME": str(home), "DATA_DIR": str(home / "data"), "WEBUI_AUTH": "false"}
    environment = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", **NO_TELEMETRY, **own, **settings}
    program = CLIENTS / "open-webui/bin/open-webui"
    command = [str(program), "serve", "--host", "127.0.0.1", "--port", str(port)]
    with (
        subprocess.Popen(command, cwd=home, env=environment) as server,
        sync_playwright() as playwright,
    ):
        try:
            await_page(f"http://127.0.0.1:{port}/health", server)
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.set_default_timeout(120_000)
            page.goto(f"http://127.0.0.1:{port}")
            page.get_by_role("button", name="Okay, Let's Go!").click()
            try:
                yield page
            finally:
                page.screenshot(path=home / "last.png")
        finally:
            server.kill()


def chat(page: Page, question: str, answer: str = "") -> Locator:
    """Asks, and gives the reply when the page shows it as finished."""
    page.locator("#chat-input").fill(question)
    page.keyboard.press("Enter")
    reply = page.locator("[id^=message-]").filter(has_text=answer)
    reply = reply.filter(has=page.get_by_label("Regenerate")).last
    reply.wait_for(state="attached", timeout=1000 * PATIENCE_S)
    return reply


def start_chat(page: Page, model: str) -> None:
    page.get_by_role("link", name="New Chat").first.click()
    page.locator("[id^=model-selector-]").first.click()
    page.get_by_role("option").filter(has_text=model).click()


def upload(page: Page, document: Path) -> None:
    """Returns when Open WebUI has cut it into chunks, and embedded them."""
    with page.expect_response("**/process/status*") as status:
        page.locator("input[type=file][multiple]").first.set_input_files(document)
    status.value.finished()
