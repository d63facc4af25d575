"""Each tower computes what its reference computes, from the image or sound file on."""

from dataclasses import replace

import gguf
import pytest

from tests.e2e.in_process import load
from tests.e2e.support import larder, serve
from tests.e2e.test_convert import EXACT
from tests.e2e.towers import check
from tests.fixtures.media import TALL, WIDE, picture, user_message
from tests.fixtures.tower import amend
from tests.fixtures.towers import TOWERS, read_answers, write_tower

MOST_AROUND = 13  # tokens that mark a picture and its tiles


@pytest.mark.parametrize("name", TOWERS)
def test_a_tower_follows_its_reference(name, tower):
    check(name, tower(name))


def test_kimi_as_transformers_saves_it(tmp_path):
    kimi = TOWERS["kimi_k25"]
    tensors = kimi.tensors(read_answers("kimi_k25")["seed"])
    for old, new in (
        ("model.layers.", "model.blocks."),
        ("mm_projector.pre_norm", "model.mm_projector.pre_norm"),
        ("patch_embed.proj", "encoder.patch_embed.proj"),
    ):
        tensors = {name.replace(old, new): values for name, values in tensors.items()}
    saved = replace(kimi, settings={}, documents={})
    amend(saved.write(tmp_path, tensors), kimi.translations)
    check("kimi_k25", tmp_path)


@pytest.mark.parametrize("name", [name for name in TOWERS if TOWERS[name].sizes])
def test_a_picture_is_scaled_down_to_the_most_tokens(name, tower):
    with serve(tower(name), "--image-max-tokens", "16") as server:

        def tokens(*items):
            request = {"messages": [user_message(*items)], "max_tokens": 1}
            return server.call("/v1/chat/completions", request)["usage"]["prompt_tokens"]

        bare = tokens("a") - 1
        for size in (WIDE, TALL, (1201, 7), (7, 1201), (1, 1)):
            assert 0 < tokens(picture(size)) - bare <= 16 + MOST_AROUND, size


@pytest.mark.parametrize(
    ("name", "file", "change", "reason"),
    [
        ("qwen3_5", "config.json", {"deepstack_visual_indexes": [1]}, "DeepStack"),
        ("kimi_k25", "config.json", {"mm_projector_type": "mlp"}, "only patchmerger"),
        ("kimi_k3", "config.json", {"pos_emb_interpolation_mode": "area"}, "only bilinear"),
        ("glm5_next", "processor_config.json", {"patch_expand_factor": 2}, "only 1 is"),
        ("gemma4_unified", "processor_config.json", {"max_soft_tokens": 140}, "sliding_window"),
        ("gemma4_e", "config.json", {"use_clipped_linears": False}, "has no place for it"),
    ],
)
def test_a_tower_that_is_not_understood_is_refused_alone(name, file, change, reason, tmp_path):
    part = "vision_config" if file == "config.json" else "image_processor"
    amend(write_tower(name, tmp_path), {file: {part: change}})
    with serve(tmp_path) as server:
        server.call("/v1/chat/completions", {"messages": [user_message("Hi")], "max_tokens": 1})
        with server.open("/v1/chat/completions", {"messages": [user_message(picture())]}) as reply:
            assert reply.status == 400
            assert reason in reply.read().decode()


def test_v41s_biases_for_images_do_not_rename_what_is_saved(tower, tmp_path):
    names = []
    for flags in ((), ("--mmproj", "none")):
        state = tmp_path / str(len(names))
        with serve(tower("deepseek_v41"), "--state-dir", state, *flags) as server:
            server.score(list(range(5, 45)), 1)
        names.append({path.name for path in state.glob("conversations/*.page")})
    assert names[0] == names[1] != set()


def test_idefics3_is_converted_as_llama(tower, tmp_path):
    result = larder("convert", tower("idefics3"), tmp_path / "m.gguf", *EXACT)
    assert result.returncode == 0, result.stderr
    assert gguf.GGUFReader(tmp_path / "m.gguf").fields["general.architecture"].contents() == "llama"
    scores = []
    for model in (tower("idefics3"), tmp_path / "m.gguf"):
        with load(model, "--kv-type", "f32") as engine:
            scores.append(engine.score(list(range(5, 45)), 0)[1])
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)
