"""A GGUF model's tower is in an mmproj file: how that is read, found, fetched and written."""

import json
import shutil
import tempfile
from dataclasses import replace

import pytest

from tests.e2e.mock_hub import REPO
from tests.e2e.support import GREEDY, larder, serve
from tests.e2e.test_convert import EXACT
from tests.e2e.test_model_names import add_blob, add_manifest, pulled, start
from tests.e2e.towers import check
from tests.fixtures.media import picture, user_message
from tests.fixtures.mmproj import projector_tensors, write_model, write_projector
from tests.fixtures.towers import TOWERS, read_answers

# Each tower, and each way in which an mmproj file holds one differently.
CONVERTED = [
    *("idefics3", "qwen4_exp", "gemma4_e", "gemma4_unified", "glm5_next", "kimi_k25", "kimi_k3"),
    *("inkling", "inkling2", "deepseek_v41_squeezed"),
]
SMALL = TOWERS["idefics3"]
QUESTION = GREEDY | {
    "messages": [user_message(picture((40, 30)))],
    "max_tokens": 1,
    "logprobs": True,
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The bytes of a model, and of projectors for it and for others."""
    path, tensors = tmp_path_factory.mktemp("pair") / "m.gguf", projector_tensors(SMALL, 0)
    qwen = TOWERS["qwen3_5"]
    narrow = replace(SMALL, text=SMALL.text | {"hidden_size": 64})
    return {
        "model": write_model(path, SMALL, 0, "Tiny").read_bytes(),
        "own": write_projector(path, SMALL, tensors, name="tiny").read_bytes(),
        "stranger": write_projector(path, SMALL, tensors, name="Other").read_bytes(),
        "narrow": write_projector(path, narrow, tensors).read_bytes(),
        "qwen": write_projector(path, qwen, projector_tensors(qwen, 0)).read_bytes(),
    }


def place(folder, files, layout):
    for name, content in layout.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(files[content])
    return folder / next(iter(layout))


def ask(model, *flags):
    """The reply to a picture, and the server's log."""
    with tempfile.TemporaryFile("w+") as log:
        with (
            serve(model, *flags, log=log.fileno()) as server,
            server.open("/v1/chat/completions", QUESTION) as reply,
        ):
            answer = json.load(reply)
        log.seek(0)
        return answer, log.read()


@pytest.mark.parametrize("name", ["idefics3", "qwen4_exp"])
def test_a_pair_follows_the_reference(name, tmp_path):
    tower, seed = TOWERS[name], read_answers(name)["seed"]
    tensors = projector_tensors(tower, seed)
    if name == "idefics3":  # as in early files
        other = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
        tensors = {".".join(other.get(w, w) for w in k.split(".")): v for k, v in tensors.items()}
    write_projector(tmp_path / "mmproj-F32.gguf", tower, tensors)
    check(name, write_model(tmp_path / "F32/m-F32.gguf", tower, seed))


@pytest.mark.parametrize(
    ("layout", "outcome"),
    [
        ({"m.gguf": "model", "M.MMPROJ-F16.GGUF": "own", "mmproj-BF16.gguf": "qwen"}, "M.MMPROJ"),
        ({"m.gguf": "model", "mmproj-F16.gguf": "own", "mmproj-BF16.gguf": "narrow"}, "j-F16"),
        ({"a.gguf": "model", "b.gguf": "model", "mmproj-F16.gguf": "own"}, "j-F16"),
    ],
)
def test_the_file_that_fits_is_taken_and_named(files, layout, outcome, tmp_path):
    answer, log = ask(place(tmp_path, files, layout))
    assert "choices" in answer
    assert outcome in log.partition("the vision tower is ")[2].splitlines()[0]


@pytest.mark.parametrize(
    ("layout", "flags", "cause"),
    [
        ({"a.gguf": "model", "b.gguf": "model", "mmproj.gguf": "stranger"}, [], "another model's"),
        ({"a.gguf": "model", "b.gguf": "model", "mmproj-b.gguf": "own"}, [], "no mmproj file"),
        ({"a.gguf": "model", "mmproj-a.gguf": "own"}, ["--mmproj", "None"], "--mmproj none"),
    ],
)
def test_without_its_own_file_a_model_says_why_it_is_blind(files, layout, flags, cause, tmp_path):
    assert cause in ask(place(tmp_path, files, layout), *flags)[0]["error"]["message"]


def test_a_named_file_that_cannot_be_used_is_an_error(files, tmp_path):
    model = place(tmp_path, files, {name: name for name in files})
    (tmp_path / "cut").write_bytes(files["own"][:-99])
    for name, cause in {
        "missing": "No such file",
        "model": "not an mmproj file",
        "cut": "cut off",
        "narrow": "the model is 128 wide",
        "qwen": "family llama has no such tower",
    }.items():
        result = start("serve", model, "--mmproj", tmp_path / name)
        assert result.returncode == 1 and f"{tmp_path / name}" in result.stderr, result.stderr
        assert cause in result.stderr


def test_an_instance_outlives_its_projector(files, tmp_path):
    model = place(tmp_path / "m", files, {"m.gguf": "model", "mmproj-F16.gguf": "own"})
    with serve(model) as server:
        shutil.rmtree(model.parent)
        for service in ("compute", "gateway"):
            result = larder("swap", "--instance", server.instance, "--service", service)
            assert result.returncode == 0, result.stderr
        assert server.call("/v1/chat/completions", QUESTION)["choices"]


def test_pull_adds_the_preferred_projector_to_an_earlier_download(files, empty_hub, monkeypatch):
    projectors = ["mmproj-Q8_0.gguf", "mmproj-F16.gguf", "mmproj-BF16.gguf"]
    empty_hub.files = {"Q8_0/m-Q8_0.gguf": files["model"]}
    empty_hub.files |= {name: files["own"] + name.encode() for name in projectors}
    assert start("plan", REPO).returncode == 0
    assert "--mmproj none" in ask(REPO, "--mmproj", "none")[0]["error"]["message"]
    with monkeypatch.context() as offline:
        offline.setenv("HF_HUB_OFFLINE", "1")
        model = pulled(REPO)
        assert not list(model.parents[1].glob("mmproj*"))
    assert pulled(REPO) == model
    assert [path.name for path in model.parents[1].glob("mmproj*")] == ["mmproj-BF16.gguf"]
    empty_hub.requests.clear()
    assert "choices" in ask(REPO)[0]
    assert empty_hub.requests == []


def test_first_use_fetches_a_projector_but_not_one_that_cannot_be_used(files, empty_hub):
    empty_hub.files = {"m.gguf": files["model"], "mmproj-F16.gguf": files["qwen"]}
    result = start("pull", REPO)
    assert f"no images, as its vision tower cannot be used: {REPO}/mmproj-F16" in result.stderr
    snapshot = pulled(REPO).parent
    assert [path.name for path in snapshot.iterdir()] == ["m.gguf"]
    shutil.rmtree(snapshot.parents[1])
    empty_hub.files["mmproj-F16.gguf"] = files["own"]
    assert "choices" in ask(REPO)[0]


def test_pull_adds_a_processors_files_to_an_earlier_download(tower, empty_hub, monkeypatch):
    empty_hub.files = {path.name: path.read_bytes() for path in tower("idefics3").iterdir()}
    snapshot = pulled(REPO)
    for name in SMALL.documents:
        (snapshot / name).unlink()
    with monkeypatch.context() as offline:
        offline.setenv("HF_HUB_OFFLINE", "1")
        assert pulled(REPO) == snapshot
    pulled(REPO)
    assert {name: json.loads((snapshot / name).read_text()) for name in SMALL.documents} == (
        SMALL.documents
    )


def test_ollamas_projector_is_used(files, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    projector = add_blob(tmp_path, files["own"], "application/vnd.ollama.image.projector")
    manifest = tmp_path / "manifests/registry.ollama.ai/library/tiny/latest"
    add_manifest(manifest, layers=[add_blob(tmp_path, files["model"]), projector])
    assert "choices" in ask("tiny")[0]


@pytest.mark.parametrize("name", CONVERTED)
def test_a_converted_model_still_sees(name, tower, tmp_path):
    result = larder("convert", tower(name), tmp_path / "m.gguf", *EXACT)
    assert result.returncode == 0 and "skipping" not in result.stderr, result.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"m.gguf", "mmproj-m.gguf"}
    check(name, tmp_path / "m.gguf")


def test_convert_overwrites_no_projector_and_says_when_it_writes_none(tower, tmp_path):
    folder = shutil.copytree(tower("qwen3_5"), tmp_path / "folder")
    (tmp_path / "mmproj-m.gguf").write_text("another's")
    result = larder("convert", folder, tmp_path / "m.gguf")
    assert result.returncode == 1 and "mmproj-m.gguf" in result.stderr
    (folder / "preprocessor_config.json").write_text('{"do_rescale": false}')
    result = larder("convert", folder, tmp_path / "m.gguf")
    assert result.returncode == 0 and "vision tower is left out" in result.stderr
    assert (tmp_path / "mmproj-m.gguf").read_text() == "another's"
