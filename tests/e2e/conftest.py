import functools
import os
import shutil
import signal
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.e2e.mock_hub import Hub, running_hub
from tests.e2e.support import BIN, LARDER
from tests.fixtures import write_oracle
from tests.fixtures.tool_templates import write_tool_model
from tests.fixtures.towers import write_tower


@pytest.fixture(scope="session")
def oracle(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Path]:
    """A family's tiny Hugging Face folder, written once. Copy it before changing it."""

    @functools.cache
    def folder_of(family: str) -> Path:
        folder = tmp_path_factory.mktemp(family)
        write_oracle(family, folder)
        return folder

    return folder_of


@pytest.fixture(scope="session")
def tower(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Path]:
    """The same for a model with a tower, such as "qwen3_5_moe" or "idefics3"."""
    return functools.cache(lambda name: write_tower(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def tiny_model(oracle: Callable[[str], Path]) -> Path:
    """For tests to which the family does not matter."""
    return oracle("qwen3_moe")


@pytest.fixture(scope="session")
def tool_model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_tool_model(tmp_path_factory.mktemp("tools"))


@pytest.fixture(scope="session")
def larder_on_shim(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A `larder` whose compute service has GPUs that the host plays."""
    folder = tmp_path_factory.mktemp("shim")
    (folder / "larder-compute").symlink_to(BIN.parent / "tests" / "compute_on_shim")
    for name in ("larder-loader", "larder-gateway"):
        (folder / name).symlink_to(BIN / name)
    return Path(shutil.copy(LARDER, folder))


@pytest.fixture
def empty_hub(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Hub]:
    """The programs use it, with a cache in the test's own folder."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with running_hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        yield hub


@pytest.fixture(autouse=True)
def no_user_settings(monkeypatch: pytest.MonkeyPatch) -> None:
    """Keeps the developer's keys out of the tests, and the tests off the real hub."""
    monkeypatch.delenv("LARDER_API_KEY", raising=False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture(scope="session", autouse=True)
def keyboard_signals() -> None:
    """A shell's background job ignores these, and so would the programs that it starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
