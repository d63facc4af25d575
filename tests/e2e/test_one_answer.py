"""The same bits under every setting that must not matter, and what compute does under stress."""

import hashlib
import json
import os
import shutil
import signal
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from gguf import GGMLQuantizationType as Type
from safetensors.numpy import load_file, save_file

from tests.e2e.in_process import load
from tests.e2e.support import BIN, GREEDY, serve
from tests.fixtures import FAMILIES, read_config
from tests.fixtures.gguf_file import widened, write_gguf
from tests.fixtures.weights import draw_tensors

PROMPT = [4 + (37 * i * i + 11 * i) % 500 for i in range(270)]  # crosses an attention span
EVERY_TYPE = [Type.Q4_K, Type.F32, Type.Q8_0, Type.BF16, Type.Q6_K, Type.F16, Type.Q4_0, Type.Q5_K]
# Whoever changes one of these digests must also raise kNumericsVersion.
GOLDEN = json.loads(Path(__file__).with_name("golden.json").read_text())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    config = widened(read_config("qwen3_moe"))
    path = tmp_path_factory.mktemp("mixed") / "model.gguf"
    return write_gguf(path, config, draw_tensors(config, 0), EVERY_TYPE)[0]


@pytest.fixture(scope="module")
def expected(model):
    with load(model) as engine:
        return engine.score(PROMPT, 8)


def digest(logprobs):
    return hashlib.sha256(struct.pack(f"<{len(logprobs)}f", *logprobs)).hexdigest()[:16]


def test_the_bits_are_those_of_this_numerics_version(expected):
    assert digest(expected[1]) == GOLDEN["every weight type"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_familys_bits_are_those_of_this_numerics_version(family, oracle):
    with load(oracle(family)) as engine:
        assert digest(engine.score(PROMPT, 8)[1]) == GOLDEN.get(family)


@pytest.mark.parametrize(
    "flags",
    [
        "--expert-cache min",
        "--expert-cache 40% --io threads",
        "--expert-cache 40% --io buffered",
        "--expert-cache 40% --prefetch on",
        "--expert-cache 40% --prefetch off",
        "--threads 1",
        "--threads 5",
        "--threads 64",
        "--prefill-chunk 1",
        "--prefill-chunk 7",
        "--isa reference",
    ],
)
def test_a_setting_changes_no_bit(model, expected, flags):
    with load(model, *flags.split()) as engine:
        assert engine.score(PROMPT, 8) == expected


@pytest.mark.parametrize(
    ("flags", "most_error"),
    [("--kv-type q8_0", 0.05), ("--dense-type q8_0", 0.1), ("--dense-type q4_k", 0.6)],
)
def test_a_smaller_type_gives_one_answer_near_the_exact_one(model, expected, flags, most_error):
    with load(model, *flags.split()) as engine:
        tokens, logprobs = engine.score(PROMPT, 8)
    others = "--isa reference --threads 3 --prefill-chunk 7 --expert-cache min"
    with load(model, *flags.split(), *others.split()) as engine:
        assert engine.score(PROMPT, 8) == (tokens, logprobs)
    errors = [abs(a - b) for a, b in zip(logprobs[:-8], expected[1][:-8], strict=True)]
    assert 0 < sum(errors) / len(errors) < most_error


def test_other_requests_change_no_bit(model, expected):
    prompts = [PROMPT[5:90], PROMPT, PROMPT[::-1], PROMPT[:3], PROMPT]
    with serve(model, "--prefill-chunk", "50") as server, ThreadPoolExecutor(5) as pool:
        results = list(pool.map(lambda prompt: server.score(prompt, 8), prompts))
    assert results[1] == results[4] == expected


def test_a_window_is_the_same_in_prefill_and_decode(oracle):
    with load(oracle("mixtral")) as engine:
        tokens, logprobs = engine.score(PROMPT[:240], 40)
        assert engine.score(PROMPT[:240] + tokens, 0)[1] == logprobs


@pytest.mark.parametrize("service", ["loader", "compute"])
def test_a_stream_goes_on_when_a_service_is_killed(model, service):
    request = GREEDY | {"prompt": PROMPT[:8], "max_tokens": 300, "temperature": 1, "seed": 3}
    with serve(model, "--expert-cache", "min") as server:
        wanted = server.call("/v1/completions", request)["choices"][0]["token_ids"]
        victim, got = server.pid(service), []
        for number, chunk in enumerate(server.stream("/v1/completions", request)):
            got += chunk["choices"][0].get("token_ids") or []
            if number == 3:
                os.kill(victim, signal.SIGKILL)
    assert got == wanted


def test_a_number_that_is_not_finite_names_its_layer(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    tensors = {name: t.copy() for name, t in load_file(folder / "model.safetensors").items()}
    tensors["model.layers.1.self_attn.k_proj.weight"][3, 5] = float("nan")
    save_file(tensors, folder / "model.safetensors")
    with serve(folder) as server, server.open("/v1/completions", {"prompt": [5, 6]}) as reply:
        assert reply.status == 500
        assert "layer 1 " in json.load(reply)["error"]["message"]


@pytest.mark.parametrize(("cpu", "isa"), [("Broadwell", "avx2"), ("Nehalem", "reference")])
def test_an_older_cpu_meets_no_newer_instruction(cpu, isa):
    program = BIN.parent / "tests" / "kernel_equality"
    if os.uname().machine != "x86_64" or b"__asan_init" in Path(program).read_bytes():
        pytest.skip("qemu-x86_64 runs only an x86 build without ASan")
    result = subprocess.run(
        ["qemu-x86_64", "-cpu", cpu, program, "best"], capture_output=True, text=True, check=True
    )
    assert result.stdout.startswith(f"{isa}: ")
