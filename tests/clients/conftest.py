from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.clients.programs import User
from tests.clients.stage import staged
from tests.e2e.support import ROOT


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--template", action="append", type=Path, help="a chat template to play")
    parser.addoption("--prefill", type=float, default=630, help="the long prefill, in seconds")
    parser.addoption("--chat-models", help="two real models for Open WebUI, as A,B")


def templates(config: pytest.Config) -> list[Path]:
    built_in = sorted(ROOT.glob("services/gateway/chat/templates/*.jinja"))
    return config.getoption("template") or built_in


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "template" in metafunc.fixturenames:
        metafunc.parametrize("template", templates(metafunc.config), ids=lambda path: path.stem)


@pytest.fixture(scope="session")
def first_template(pytestconfig: pytest.Config) -> str:
    """For tests to which the format matters little."""
    return templates(pytestconfig)[0].read_text(encoding="utf-8")


@pytest.fixture
def user(template: Path, tmp_path: Path) -> Iterator[User]:
    with staged(template.read_text(encoding="utf-8")) as stage:
        yield User(tmp_path, stage)


@pytest.fixture
def one_user(first_template: str, tmp_path: Path) -> Iterator[User]:
    with staged(first_template) as stage:
        yield User(tmp_path, stage)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    terminalreporter.section("reused, of the previous prompt's tokens")
    for outcome in ("passed", "failed"):
        for report in terminalreporter.getreports(outcome):
            for _, figures in report.user_properties:
                terminalreporter.line(f"{report.head_line}: {figures}")
