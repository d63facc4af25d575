"""Each model that the README names opens as it is released, and calls a tool in its own format.

The weights are tiny and random, and a template has the marks or the quirks of the released one.
"""

import json
from functools import partial

import pytest

from tests.e2e.support import serve
from tests.e2e.test_formats import FP8, FP8_BY_32, PACKED
from tests.fixtures import FAMILIES, oracle_model
from tests.fixtures import quirky_templates as quirky
from tests.fixtures.folder import released_name, write_settings
from tests.fixtures.fp4_releases import (
    as_deepseek_v4,
    as_fp8_table,
    as_kimi_k3,
    as_nvfp4,
    as_packed_int4,
    packed_int4_settings,
)
from tests.fixtures.released_types import as_fp8, as_mxfp4
from tests.fixtures.tool_templates import TEMPLATES, template
from tests.fixtures.typed_tensors import Typed, write_tensors


def as_block_fp8(tensors):
    stored, twin = as_fp8(tensors, (128, 128))
    return {n: Typed("F8_E4M3", v) if v.dtype == "i1" else v for n, v in stored.items()}, twin


# How the weights are stored, and the quantization_config that says so.
FLOATS = (lambda tensors: (tensors, tensors), None)
BLOCK_FP8 = (as_block_fp8, FP8)
INT4 = (as_packed_int4, packed_int4_settings())

# The template that is shipped, if any, and how a call opens.
HERMES = (TEMPLATES["hermes"], '<tool_call>\n{"name": "sky"')
XML = (TEMPLATES["qwen-xml"], "<tool_call>\n<function=sky>")
GLM = (TEMPLATES["glm"], "<tool_call>sky<arg_key>")
KIMI = (TEMPLATES["kimi"], "<|tool_call_begin|>functions.sky:")
GENERIC = (quirky.TWO_ROLES, HERMES[1])
INKLING = (
    "{# <|content_text|> #}"
    + template(
        '<|message_model|>{{ f.name }}<|content_invoke_tool_json|>{"name": "{{ f.name }}", '
        '"args": {{ f.arguments | tojson }}}<|end_message|>'
    ),
    "sky<|content_invoke_tool_json|>",
)

MODELS = {
    "Qwen3": ("qwen3_moe", BLOCK_FP8, HERMES),
    "Qwen3.5 and 3.6": ("qwen3_5_moe", BLOCK_FP8, XML),
    "Qwen3.8": ("qwen4_exp", (as_fp8_table, FP8), XML),
    "GLM-5.2": ("glm_moe_dsa", BLOCK_FP8, GLM),
    "GLM-5.3-Flash": ("glm5_next", FLOATS, GLM),
    "DeepSeek V3 and R1": (
        "deepseek_v3",
        BLOCK_FP8,
        (TEMPLATES["deepseek-v3"], "function<｜tool▁sep｜>sky"),
    ),
    "DeepSeek V3.1": ("deepseek_v3", BLOCK_FP8, (quirky.GATHERING, "begin｜>sky<｜tool▁sep｜>")),
    "DeepSeek V3.2": ("deepseek_v32", BLOCK_FP8, (None, "<｜DSML｜function_calls>")),
    "DeepSeek V4": (
        "deepseek_v4",
        (partial(as_deepseek_v4, tile=128), FP8),
        (None, "<｜DSML｜tool_calls>"),
    ),
    "DeepSeek V4.1": (
        "deepseek_v41",
        (partial(as_deepseek_v4, tile=32), FP8_BY_32),
        (None, "<｜DSML｜ calls>"),
    ),
    "Kimi K2": ("deepseek_v3 as kimi_k2", BLOCK_FP8, KIMI),
    "Kimi K2-Thinking": ("deepseek_v3 as kimi_k2", INT4, KIMI),
    "Kimi K2.5 and K2.6": ("deepseek_v3 as kimi_k25", INT4, KIMI),
    "Kimi K3": ("kimi_k3", (as_kimi_k3, PACKED), (None, '<|open|>call tool="sky"')),
    "Kimi Linear": ("kimi_linear", FLOATS, KIMI),
    "Inkling": ("inkling", (as_nvfp4, None), INKLING),
    "gpt-oss": (
        "gpt_oss",
        (as_mxfp4, {"quant_method": "mxfp4"}),
        (quirky.CHANNELS, "to=functions.sky"),
    ),
    "Mixtral 8x7B": ("mixtral", FLOATS, GENERIC),
    "Mixtral 8x22B": ("mixtral", FLOATS, (quirky.ALTERNATING, "[TOOL_CALLS][")),
    "OLMoE": ("olmoe", FLOATS, (quirky.BARE, HERMES[1])),
    "Granite 3": ("granitemoe", FLOATS, (quirky.NO_CALLS, "<|tool_call|>[")),
    "Llama 2 and 3": ("llama", FLOATS, GENERIC),
    "Llama 3.1 to 3.3": ("llama", FLOATS, (TEMPLATES["llama-3"], '{"name": "sky", "parameters"')),
}
SCHEMA = {"type": "object", "properties": {"at": {"enum": ["noon"]}}, "required": ["at"]}
SKY = {"name": "sky", "parameters": SCHEMA | {"additionalProperties": False}, "strict": True}


def write_release(folder, family, storage, source):
    family, _, model_type = family.partition(" as ")
    config, tensors = oracle_model(family)
    store, quantization = storage
    length = "model_max_length" if "model_max_length" in config else "max_position_embeddings"
    config |= {"quantization_config": quantization, length: 4096}
    if model_type == "kimi_k25":
        config["model_type"] = model_type
    write_settings(folder, config)
    if model_type == "kimi_k2":
        (folder / "config.json").write_text(json.dumps(config | {"model_type": model_type}))
    stored = {released_name(name, config): values for name, values in store(tensors)[0].items()}
    write_tensors(folder / "model.safetensors", stored)
    (folder / "chat_template.jinja").unlink()
    if source:
        (folder / "chat_template.jinja").write_text(source, encoding="utf-8")


def test_every_family_has_a_row():
    assert {family.split()[0] for family, _, _ in MODELS.values()} == set(FAMILIES)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_opens_and_calls_a_tool(name, tmp_path):
    family, storage, (source, opening) = MODELS[name]
    write_release(tmp_path, family, storage, source)
    asked = {"messages": [{"role": "user", "content": "Rain?"}], "reasoning_effort": "none"}
    asked |= {"tools": [{"type": "function", "function": SKY}], "parallel_tool_calls": False}
    with serve(tmp_path) as server:
        forced = {"tool_choice": "required", "temperature": 0, "thinking_token_budget": 0}
        answer = server.call("/v1/chat/completions", asked | forced)["choices"][0]["message"]
        [call] = answer["tool_calls"]
        assert call["function"]["name"] == "sky"
        assert json.loads(call["function"]["arguments"]) == {"at": "noon"}
        asked["messages"] += [
            answer,
            {"role": "tool", "tool_call_id": call["id"], "content": "wet"},
        ]
        prompt = server.call("/apply-template", asked)["prompt"]
    after_question = prompt.partition("Rain?")[2]
    assert "wet" in after_question.partition(opening)[2], prompt
