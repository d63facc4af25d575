"""`larder list` and `rm`, on caches that Larder and huggingface_hub write from a mock hub."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from huggingface_hub import scan_cache_dir
from huggingface_hub.utils import _shared_blobs

from tests.e2e.mock_hub import REPO, hash_of
from tests.e2e.support import LARDER, PATIENCE_S, larder, wait_until
from tests.e2e.test_model_names import add_blob, add_manifest
from tests.e2e.test_pull import huggingface_hub_download, pull

SHARDS = {f"Q8_0/m-Q8_0-0000{i}-of-00002.gguf": bytes([i]) * 4096 for i in (1, 2)}
GGUFS = SHARDS | {"m-Q4_K_M.gguf": b"4" * 4096, "m-UD-Q4_K_M.gguf": b"u" * 4096}
PROJECTOR = {"mmproj-F16.gguf": b"p" * 1024}
FOLDER = {"config.json": b"{}", "tokenizer.json": b"[]", "model.safetensors": b"w" * 2048}
Q4, Q8 = f"{REPO}:Q4_K_M", f"{REPO}:Q8_0"


@pytest.fixture(autouse=True)
def hub(empty_hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    empty_hub.files = GGUFS | PROJECTOR
    return empty_hub


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hub"


@pytest.fixture
def repo(cache):
    return cache / "models--org--repo"


def listed():
    result = larder("list", "--json")
    assert result.returncode == 0, result.stderr
    models = json.loads(result.stdout)["models"]
    # The machine's own Ollama is found too.
    return {
        each["name"]: each
        for each in models
        if not (each["path"] or "").startswith(("/usr", "/var/lib"))
    }


def everything(folder):
    return {path for path in folder.rglob("*") if ".locks" not in path.parts}


def remove(cache, *names):
    """Returns the files that huggingface_hub then finds, in a cache that it takes for sound."""
    result = larder("rm", "--yes", *names)
    assert result.returncode == 0, result.stderr
    scan = scan_cache_dir(cache)
    assert scan.warnings == []
    files = [file for each in scan.repos for revision in each.revisions for file in revision.files]
    blobs = {path.name for path in cache.glob("*/blobs/*") if path.suffix != ".incomplete"}
    assert blobs == {file.blob_path.name for file in files}
    return {file.file_name for file in files}


def refusal(folder, *arguments, stdin=""):
    before = everything(folder)
    result = larder("rm", *arguments, stdin=stdin)
    assert result.returncode != 0
    assert (result.stdout, everything(folder)) == ("", before)
    return result.stderr


def test_names_stay_as_more_is_downloaded_and_resolve_to_their_paths(hub, cache, tmp_path):
    assert listed() == {}
    pull(f"{REPO}:UD-Q4_K_M")
    assert list(listed()) == [f"{REPO}:UD-Q4_K_M"]
    pull(Q4)
    pull(Q8)
    cache.rename(tmp_path / "moved")
    cache.symlink_to("moved")
    hub.requests.clear()
    models = listed()
    sizes = {name: model["bytes"] for name, model in models.items()}
    assert sizes == {Q4: 4096, Q8: 8192, f"{REPO}:UD-Q4_K_M": 4096}
    for name, model in models.items():
        assert str(pull(name, HF_HUB_OFFLINE="1")) == model["path"]
    assert hub.requests == []
    assert len(remove(cache, Q8.upper())) == 3


def test_the_table_says_what_can_be_served(hub, tiny_model, tmp_path):
    hub.files = {path.name: path.read_bytes() for path in tiny_model.iterdir()} | GGUFS
    size = sum(path.stat().st_size for path in pull().iterdir())
    pull(Q4)
    manifest = tmp_path / "ollama/manifests/registry.ollama.ai/library/tiny/latest"
    add_manifest(manifest, layers=[add_blob(tmp_path / "ollama", b"g" * 2048)])
    models = listed()
    assert (models[REPO]["bytes"], models[REPO]["family"]) == (size, "qwen3_moe")
    assert "m-Q4_K_M.gguf" in models[Q4]["problem"]
    assert (models["tiny:latest"]["source"], models["tiny:latest"]["bytes"]) == ("ollama", 2048)
    head, folder, gguf = larder("ls", "ORG/").stdout.splitlines()
    assert re.split(r"  +", gguf) == [Q4, "4.0 KiB", "just now", "hub", "cannot be served"]
    assert folder.index("generation") == gguf.index("cannot") == head.index("USE")
    assert "`ollama rm tiny:latest`" in refusal(tmp_path, "--yes", "tiny")
    assert remove(tmp_path / "hub", REPO) == {"m-Q4_K_M.gguf"}


def test_one_quantization_goes_and_the_projector_with_the_last(cache, repo):
    pull(Q4)
    pull(Q8)
    assert remove(cache, Q8) == {"m-Q4_K_M.gguf", *PROJECTOR}
    assert not list(repo.glob("snapshots/*/Q8_0"))
    result = larder("rm", REPO, stdin="y\n")
    assert "Remove these, and free 5.0 KiB?" in result.stderr
    assert result.stdout == f"deleted '{Q4}'\ndeleted '{REPO}:mmproj-F16'\n"
    assert not repo.exists()


def test_every_revision_goes_but_not_a_blob_that_another_file_has(hub, cache, repo):
    hub.files = GGUFS | {"m-Q2_K.gguf": GGUFS["m-Q4_K_M.gguf"]}
    pull(Q4)
    twin = pull(f"{REPO}:Q2_K")
    hub.commit, hub.files["m-Q4_K_M.gguf"] = "b" * 40, b"newer"
    newer = pull(Q4)
    assert {name: each["path"] for name, each in listed().items()} == {
        f"{REPO}:Q2_K": str(twin),
        Q4: str(newer),
    }
    assert remove(cache, f"https://huggingface.co/{REPO}/blob/main/m-Q4_K_M.gguf") == {twin.name}
    assert pull(f"{REPO}:Q2_K", HF_HUB_OFFLINE="1").read_bytes() == GGUFS["m-Q4_K_M.gguf"]


def test_what_huggingface_hub_wrote_and_shares_between_repositories(hub, cache, repo):
    path = huggingface_hub_download("m-Q4_K_M.gguf")
    huggingface_hub_download(next(iter(SHARDS)))
    problems = {name: each["problem"] for name, each in listed().items()}
    assert (list(problems), problems[Q8]) == ([Q4, Q8], "the download is unfinished")
    assert remove(cache, Q8) == {path.name}

    other = Path(shutil.copytree(repo, cache / "models--org--other", symlinks=True))
    for folder in (repo, other):
        blob = folder / "blobs" / hash_of(path.name, GGUFS[path.name])
        where = {"blob_path": str(blob), "xet_hash": "c" * 64, "cache_dir": cache}
        assert _shared_blobs.publish_blob_to_shared_store(**where, expected_size=4096)
    shared = path.resolve()
    assert shared.parents[1] == cache / "blobs"
    assert remove(cache, Q4) == {path.name}
    assert "free 4.0 KiB" in refusal(cache, "org/other")
    assert (remove(cache, "org/other"), shared.exists()) == (set(), False)


def test_a_wrong_name_among_right_ones_deletes_nothing(cache, tmp_path, monkeypatch):
    path = pull(f"{REPO}:UD-Q4_K_M")
    pull(Q8)
    for name in (REPO, Q4, f"{REPO}:Q8", f"{REPO}:m", f"{REPO}:latest"):
        assert f"has:\n  {Q8}  (8.0 KiB)\n" in refusal(cache, "-y", Q8, name)
    for name in ("org", "repo", "org/rep", "org/*", "org/../org/repo", ""):
        assert "is not downloaded" in refusal(cache, "-y", Q8, name)
    assert "is a path" in refusal(cache, "-y", path)
    assert "one revision" in refusal(cache, "-y", f"hf.co/{REPO}/tree/v1")
    assert "needs a name" in refusal(cache, "-y")
    (tmp_path / REPO).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert f"write hf.co/{REPO}" in refusal(tmp_path, "-y", REPO)


def test_it_asks_first(cache, repo):
    pull(Q4)
    for typed in ("", "n\n", "yep\n", "\ny\n"):
        assert "add --yes" in refusal(cache, Q4, stdin=typed)
    for typed, status in ((b"\n", 1), (b"Yes\n", 0)):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, typed)
        result = subprocess.run([LARDER, "rm", Q4], stdin=terminal, timeout=PATIENCE_S)
        os.close(keyboard)
        os.close(terminal)
        assert (result.returncode, repo.exists()) == (status, status == 1)


def test_nothing_outside_the_cache_is_deleted(hub, cache, repo, tmp_path):
    hub.files = FOLDER
    snapshot = pull()
    outside = tmp_path / "outside"
    (outside / "folder").mkdir(parents=True)
    (outside / "folder/mine").write_text("mine")
    (snapshot / "linked").symlink_to(outside / "folder")
    blob = (snapshot / "model.safetensors").resolve()
    blob.symlink_to(blob.rename(outside / "weights"))
    for path in (repo, repo / "blobs", repo / "snapshots"):
        path.symlink_to(path.rename(outside / "moved"))
        assert "nothing outside the cache" in refusal(tmp_path, "-y", REPO)
        path.unlink()
        (outside / "moved").rename(path)
    before = everything(outside)
    assert (remove(cache, REPO), repo.exists(), everything(outside)) == (set(), False, before)


def test_a_download_under_way_is_left_alone_and_a_stopped_one_can_go(hub, cache, repo):
    pull(Q8)
    hub.cuts, hub.may_cut = [1024], threading.Event()
    with subprocess.Popen([LARDER, "pull", "--no-check", Q4]) as download:
        try:
            wait_until(lambda: listed().get(Q4, {}).get("bytes") == 1024, "the first bytes")
            assert "is being downloaded" in refusal(cache, "-y", Q8)
        finally:
            download.send_signal(signal.SIGINT)
    assert listed()[Q4]["problem"] == "the download is unfinished"
    assert remove(cache, Q8) == set(PROJECTOR)
    assert (remove(cache, Q4), repo.exists()) == (set(), False)


def test_a_repository_without_a_model_shows_its_size_and_can_go(cache):
    old = cache / "models--gpt2"
    (old / "snapshots" / ("a" * 40)).mkdir(parents=True)
    (old / "snapshots" / ("a" * 40) / "pytorch_model.bin").write_bytes(bytes(3000))
    assert [(m["name"], m["bytes"], m["servable"]) for m in listed().values()] == [
        ("gpt2", 3000, False)
    ]
    assert (remove(cache, "gpt2"), old.exists()) == (set(), False)


def test_what_the_user_has_put_in_a_repositorys_folder_stays(cache, repo):
    pull(Q4)
    (repo / "notes.txt").write_text("mine")
    assert remove(cache, Q4) == set()
    assert (repo / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("page", ["blob/main/README.md", "discussions/3", "commits"])
def test_a_page_about_something_else_removes_nothing(cache, page):
    pull(Q4)
    assert "not of a model" in refusal(cache, "--yes", f"hf.co/{REPO}/{page}")


def test_links_to_folders_lose_no_model_and_keep_no_bytes(cache, repo):
    snapshot = pull(Q4).parent
    alias = cache / "models--me--alias/snapshots"
    alias.mkdir(parents=True)
    (alias / snapshot.name).symlink_to(snapshot)
    assert "remove that link first" in refusal(cache, "--yes", Q4)
    shutil.rmtree(alias.parent)
    (cache / "models--old--name").symlink_to(repo.name)
    assert larder("rm", "--yes", Q4).returncode == 0
    assert not repo.exists()


def test_other_weights_beside_a_gguf_are_listed_and_removed_apart(cache):
    (pull(Q4).parent / "pytorch_model.bin").write_bytes(b"b" * 512)
    assert listed()[REPO]["bytes"] == 512
    assert "pytorch_model.bin" not in remove(cache, REPO)
    assert Q4 in listed()
