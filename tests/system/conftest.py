import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.e2e.support import BIN, serve
from tests.e2e.upgrading import write_long_model
from tests.system.machine import Machine, boot
from tests.system.service import Service


@pytest.fixture(scope="session", autouse=True)
def build() -> Path:
    cache = BIN.parent / "CMakeCache.txt"
    if not cache.exists():
        pytest.skip(f"{BIN.parent} is not a CMake build folder, and cannot be installed")
    if "\nLARDER_SANITIZE:STRING=\n" not in cache.read_text():
        pytest.skip("installations are tested without sanitizers")
    return BIN.parent


@pytest.fixture(scope="session")
def prefix(build: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """An installation in a folder of its own."""
    folder = tmp_path_factory.mktemp("prefix")
    subprocess.check_output(["cmake", "--install", build, "--prefix", folder])
    return folder


@pytest.fixture(scope="session")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_long_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def undisturbed(model: Path) -> Callable[[int], list[int]]:
    """The first tokens of the answer, from `larder serve` on this machine."""
    known: list[int] = []

    def first(count: int) -> list[int]:
        if count > len(known):
            with serve(model, "--memory", "1G", "--threads", "1") as server:
                known[:] = Service(server.port).answer(count)
        return known[:count]

    return first


@pytest.fixture
def machine(tmp_path: Path, model: Path) -> Iterator[Machine]:
    """With nothing of Larder's on it, but for the model in /srv/tiny."""
    with boot(tmp_path / "machine") as booted:
        shutil.copytree(model, booted.path("/srv/tiny"))
        booted.run("chmod -R a+rX /srv")
        yield booted
