"""What an earlier release stored still opens.

Each folder of tests/fixtures/stored has files as Larder wrote them, for the tiny models. Never
write them again: a new format gets a new folder, beside the old.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.e2e.continuity import ask, prompt
from tests.e2e.support import larder, serve, wait_until

STORED = Path(__file__).parents[1] / "fixtures" / "stored"


def stored(pattern):
    paths = sorted(STORED.glob(pattern))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(STORED)))


@stored("*/*/conversations")
def test_a_state_dir_gives_its_heat_and_its_conversation(oracle, path, tmp_path):
    model, state = oracle(path.parent.name), shutil.copytree(path.parent, tmp_path / "state")
    with serve(model) as server:
        _, expected = ask(server, prompt(1, 20))
    with serve(model, "--state-dir", state, "--expert-cache", "50%") as server:
        wait_until(lambda: server.store()["experts_resident"] > 2, "the refill")
        assert ask(server, prompt(1, 20)) == (16, expected)


@stored("*/mirror.json")
def test_a_partial_mirror_is_read(tiny_model, path, tmp_path):
    shutil.copy(path, tmp_path)
    whole = (tiny_model / "model.safetensors").read_bytes()
    part = bytearray(len(whole))
    for begin, end in json.loads(path.read_text())["files"][0]:
        part[begin:end] = whole[begin:end]
    (tmp_path / "1-model.safetensors.part").write_bytes(part)
    with serve(tiny_model) as server:
        _, expected = ask(server, prompt(1, 20))
    with serve(tiny_model, "--expert-cache", "min", "--mirror", tmp_path) as server:

        def has_read():
            assert ask(server, prompt(1, 20))[1] == expected
            return server.call("/status")["drives"][1]["bytes_read"] > 0

        wait_until(has_read, "reads from the mirror")


@stored("*/session.json")
def test_a_session_goes_on(tower, path, tmp_path):
    model, session = tower("qwen3_5_moe"), Path(shutil.copy(path, tmp_path))
    result = larder("run", model, "--session", session, "-p", "And?", "--max-tokens", "2")
    assert result.returncode == 0, result.stderr
    *earlier, asked, _ = json.loads(session.read_text())["messages"]
    assert (earlier, asked["content"]) == (json.loads(path.read_text())["messages"], "And?")
