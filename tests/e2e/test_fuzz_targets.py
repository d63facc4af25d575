"""The fuzz targets, on their seeds and on what they have found. scripts/fuzz looks for more."""

import os
import subprocess

import pytest

from tests.e2e.support import BIN, ROOT
from tests.fuzz.seeds import TARGETS, write_seeds


@pytest.mark.parametrize("target", TARGETS)
def test_each_input_is_taken_or_refused(target, tmp_path):
    found = sorted((ROOT / "tests/fuzz/found").glob(f"{target}-*"))
    command = [BIN.parent / "tests/fuzz_parsers", *write_seeds(target, tmp_path), *found]
    environment = os.environ | {"LARDER_FUZZ_TARGET": target}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-200:] + result.stderr
    assert "taken" in result.stdout
