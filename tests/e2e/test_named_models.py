"""Each model that the README names opens as it is released, and has a format for tool calls.

The weights are tiny and random, and a template has the marks or the quirks of the released one.
test_tools.py plays each format through the sampler.
"""

import json
import re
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
from tests.fixtures.tool_templates import ALL_FORMATS, template
from tests.fixtures.typed_tensors import Typed, write_tensors
from tests.fixtures.vendor_forms import RELEASES


def as_block_fp8(tensors):
    stored, twin = as_fp8(tensors, (128, 128))
    return {n: Typed("F8_E4M3", v) if v.dtype == "i1" else v for n, v in stored.items()}, twin


# How the weights are stored, and the quantization_config that says so.
FLOATS = (lambda tensors: (tensors, tensors), None)
BLOCK_FP8 = (as_block_fp8, FP8)
FP4_BY_128 = (partial(as_deepseek_v4, tile=128), FP8)
FP4_BY_32 = (partial(as_deepseek_v4, tile=32), FP8_BY_32)
INT4 = (as_packed_int4, packed_int4_settings())

# The template that is shipped, if any, and the format of calls.
SHIPS = {name: (source, name) for name, source in ALL_FORMATS.items()}
INKLING = "{# <|content_text|> #}" + template(
    '<|message_model|>{{ f.name }}<|content_invoke_tool_json|>{"name": "{{ f.name }}", '
    '"args": {{ f.arguments | tojson }}}<|end_message|>'
)

MODELS = {
    "Qwen3": ("qwen3_moe", BLOCK_FP8, SHIPS["hermes"]),
    "Qwen3, dense": ("qwen3", BLOCK_FP8, SHIPS["hermes"]),
    "Qwen3.5 and 3.6": ("qwen3_5_moe", BLOCK_FP8, SHIPS["qwen-xml"]),
    "Qwen3.8": ("qwen4_exp", (as_fp8_table, FP8), SHIPS["qwen-xml"]),
    "Qwen3.5 to 3.8, dense": ("qwen3_5", BLOCK_FP8, SHIPS["qwen-xml"]),
    "Qwen3.6, dense, by NVIDIA": ("qwen3_5", RELEASES["modelopt_mixed"], SHIPS["qwen-xml"]),
    "Qwen3-Next": ("qwen3_next", BLOCK_FP8, SHIPS["hermes"]),
    "Qwen3-Coder-Next": ("qwen3_next", FLOATS, SHIPS["qwen-xml"]),
    # No release of Qwen4 is known, so these two are as Qwen3.8's.
    "Qwen4": ("qwen4_moe", FLOATS, SHIPS["qwen-xml"]),
    "Qwen4, dense": ("qwen4", FLOATS, SHIPS["qwen-xml"]),
    "Gemma 4": ("gemma4", FLOATS, SHIPS["gemma-4"]),
    "Gemma 4 E2B and E4B": ("gemma4_e", FLOATS, SHIPS["gemma-4"]),
    "GLM-4.5 to 4.7": ("glm4_moe", RELEASES["glm_by_channel"], SHIPS["glm"]),
    "GLM-4.7-Flash": ("glm4_moe_lite", FLOATS, SHIPS["glm"]),
    "GLM-5.2": ("glm_moe_dsa", BLOCK_FP8, SHIPS["glm"]),
    "GLM-5.3-Flash": ("glm5_next", FLOATS, SHIPS["glm"]),
    "DeepSeek V3 and R1": ("deepseek_v3", BLOCK_FP8, SHIPS["deepseek-v3"]),
    "DeepSeek V3.1": ("deepseek_v3", BLOCK_FP8, (quirky.GATHERING, "deepseek-v3.1")),
    "DeepSeek V3.2": ("deepseek_v32", BLOCK_FP8, (None, "deepseek-v3.2")),
    "DeepSeek V4": ("deepseek_v4", FP4_BY_128, (None, "deepseek-v4")),
    "DeepSeek V4.1": ("deepseek_v41", FP4_BY_32, (None, "deepseek-v4.1")),
    "Kimi K2": ("deepseek_v3 as kimi_k2", BLOCK_FP8, SHIPS["kimi"]),
    "Kimi K2-Thinking": ("deepseek_v3 as kimi_k2", INT4, SHIPS["kimi"]),
    "Kimi K2.5 and K2.6": ("deepseek_v3 as kimi_k25", INT4, SHIPS["kimi"]),
    "Kimi K3": ("kimi_k3", (as_kimi_k3, PACKED), (None, "kimi-k3")),
    "Kimi Linear": ("kimi_linear", FLOATS, SHIPS["kimi"]),
    "Inkling": ("inkling", (as_nvfp4, None), (INKLING, "inkling")),
    "Inkling-2": ("inkling2", RELEASES["inkling2"], (INKLING, "inkling")),
    "Inkling-2-Mini": ("inkling2_loop", RELEASES["inkling2"], (INKLING, "inkling")),
    "MiniMax M2": ("minimax_m2", BLOCK_FP8, SHIPS["minimax-m2"]),
    "MiniMax M3": ("minimax_m3_vl", RELEASES["minimax_m3"], SHIPS["minimax-m3"]),
    "Nemotron 3": ("nemotron_h", RELEASES["modelopt_mixed"], SHIPS["qwen-xml"]),
    "MiMo-V2-Flash": ("mimo_v2_flash", BLOCK_FP8, SHIPS["mimo"]),
    "Mistral Large 4": ("mistral_large4", RELEASES["mistral"], SHIPS["mistral-args"]),
    "Muse Spark": ("muse_spark", RELEASES["muse_spark"], SHIPS["muse"]),
    "Hy3": ("hy_v3", RELEASES["hy3"], SHIPS["hy3"]),
    "Hy4": ("hy_v4", RELEASES["hy4"], SHIPS["hy4"]),
    "Flint": ("flint", FLOATS, SHIPS["glm"]),
    "gpt-oss": ("gpt_oss", (as_mxfp4, {"quant_method": "mxfp4"}), (quirky.CHANNELS, "harmony")),
    "Mixtral 8x7B": ("mixtral", FLOATS, (quirky.TWO_ROLES, "generic")),
    "Mixtral 8x22B": ("mixtral", FLOATS, (quirky.ALTERNATING, "mistral")),
    "OLMoE": ("olmoe", FLOATS, (quirky.BARE, "generic")),
    "Granite 3": ("granitemoe", FLOATS, (quirky.NO_CALLS, "granite")),
    "Llama 2 and 3": ("llama", FLOATS, (quirky.TWO_ROLES, "generic")),
    "Llama 3.1 to 3.3": ("llama", FLOATS, SHIPS["llama-3"]),
    "SmolVLM and Idefics3": ("llama as idefics3", FLOATS, (quirky.BARE, "generic")),
}
SCHEMA = {"type": "object", "properties": {"at": {"enum": ["noon"]}}, "required": ["at"]}
SKY = {"name": "sky", "parameters": SCHEMA | {"additionalProperties": False}, "strict": True}
QUESTION = {"role": "user", "content": "Rain?"}
TOOLS = [{"type": "function", "function": SKY}]


def write_release(folder, family, storage, source):
    family, _, model_type = family.partition(" as ")
    config, tensors = oracle_model(family)
    store, quantization = storage
    config |= {"quantization_config": quantization}
    if model_type in ("kimi_k25", "idefics3"):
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
def test_a_model_opens_and_shows_a_tool_loop(name, tmp_path, capfd):
    family, storage, (source, tool_format) = MODELS[name]
    write_release(tmp_path, family, storage, source)
    call = {"id": "a", "function": {"name": "sky", "arguments": '{"at": "dusk"}'}}
    loop = [
        QUESTION,
        {"role": "assistant", "tool_calls": [call | {"type": "function"}]},
        {"role": "tool", "tool_call_id": "a", "content": "wet"},
    ]
    with serve(tmp_path) as server:
        logprobs = server.score([5, 6, 7], 1)[1]
        prompt = server.call("/apply-template", {"messages": loop, "tools": TOOLS})["prompt"]
    assert all(-50 < logprob < 0 for logprob in logprobs)
    assert re.search(r"Rain\?.*sky.*dusk.*wet", prompt, re.S), prompt
    assert f"tool format: {tool_format}\n" in capfd.readouterr().err


def test_a_model_without_a_format_of_its_own_calls_a_tool(tiny_model):
    asked = {"messages": [QUESTION], "tools": TOOLS, "tool_choice": "required", "temperature": 0}
    with serve(tiny_model) as server:
        reply = server.call("/v1/chat/completions", asked | {"parallel_tool_calls": False})
    [call] = reply["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "sky"
    assert json.loads(call["function"]["arguments"]) == {"at": "noon"}
