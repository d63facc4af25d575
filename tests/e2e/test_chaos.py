"""A short run of what scripts/chaos does at length."""

import math

import pytest

from tests.e2e.support import serve
from tests.proof.answers import ask
from tests.proof.chaos import compare, run_chaos
from tests.proof.inspection import SERVICES


def test_streams_survive_disturbances_and_nothing_leaks(tiny_model, tmp_path):
    counts = run_chaos(tiny_model, 36, seed=1, state_dir=tmp_path / "state", scratch=tmp_path)
    kinds = ("upgrades", "changes of settings", "files with flipped bits")
    assert all(counts[kind] for kind in (*kinds, "segments with flipped bits")), counts
    assert all(counts[f"{service} kills"] for service in SERVICES), counts
    assert counts["swaps"] and counts["streams whole"] and counts["prompt tokens reused"], counts


def test_the_comparison_sees_one_wrong_bit(tiny_model):
    with serve(tiny_model) as server:
        answer = ask(server, {"prompt": [5, 6, 7], "max_tokens": 4, "seed": 1})
    compare(tiny_model, [answer])
    answer.logprobs[-1] = math.nextafter(answer.logprobs[-1], 0)
    with pytest.raises(AssertionError, match="a wrong token"):
        compare(tiny_model, [answer])
