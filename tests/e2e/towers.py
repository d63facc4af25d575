"""Holds a served model to a tower's recorded answers."""

from pathlib import Path

import numpy as np

from tests.e2e.support import GREEDY, serve
from tests.fixtures.media import user_message
from tests.fixtures.towers import TOWERS, read_answers


def check(name: str, model: Path, *flags: str) -> None:
    with serve(model, "--kv-type", "f32", *flags) as server:
        for question, items in TOWERS[name].questions().items():
            expected = read_answers(name)[question]
            new_tokens, alternatives = np.shape(expected["top_logprobs"])
            request = {"max_tokens": new_tokens, "logprobs": True, "top_logprobs": alternatives}
            reply = server.call(
                "/v1/chat/completions", GREEDY | request | {"messages": [user_message(*items)]}
            )
            [choice] = reply["choices"]
            assert reply["usage"]["prompt_tokens"] == expected["prompt_tokens"], question
            logprobs = [
                [alternative["logprob"] for alternative in token["top_logprobs"]]
                for token in choice["logprobs"]["content"]
            ]
            np.testing.assert_allclose(
                logprobs, expected["top_logprobs"], rtol=0, atol=1e-3, err_msg=question
            )
            assert choice["token_ids"] == expected["greedy_ids"], question
