"""The templates of families that ship none, against prompts that their vendors' encoders made."""

import json

import pytest

from tests.compare.encoders import PROMPTS, SAMPLES, misplaced, render
from tests.compare.tool_formats import faults
from tests.e2e.support import BIN
from tests.fixtures.tool_templates import BUILT_IN


@pytest.mark.parametrize("family", BUILT_IN)
def test_a_prompt_is_the_vendors(family):
    rendered = render(BIN.parent / "tests/render_template", family, SAMPLES)
    assert [one["text"] for one in rendered] == json.loads(PROMPTS.read_bytes())[family]
    assert [token for one in rendered for token in misplaced(one)] == []


def test_kimi_k3s_calls_are_parsed_back(tmp_path):
    assert list(faults(tmp_path, BUILT_IN["kimi_k3"])) == []
