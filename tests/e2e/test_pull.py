"""How `larder pull` downloads, against a mock hub. The weights here are no model's."""

import fcntl
import json
import os
import pty
import random
import re
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.e2e.mock_hub import REPO, hash_of
from tests.e2e.support import LARDER, PATIENCE_S, larder, wait_until

WEIGHTS = random.Random(1).randbytes(300_000)
WEIGHTS_HASH = hash_of("model.safetensors", WEIGHTS)
PULL = [LARDER, "pull", "--no-check", REPO]
PIECE = 4 << 20
LONG = random.Random(2).randbytes(2 * PIECE + 300_000)  # comes as three ranges
LONG_HASH = hash_of("model.safetensors", LONG)
SMALL = {"config.json": b"{}", "tokenizer.json": b"[1]", "generation_config.json": b""}
UNWANTED = {"README.md": b"hi", "consolidated.safetensors": b"x", "onnx/config.json": b"y"}


@pytest.fixture
def hub(empty_hub):
    empty_hub.files = UNWANTED | SMALL | {"model.safetensors": WEIGHTS}
    return empty_hub


@pytest.fixture
def blobs(tmp_path):
    return tmp_path / "hub/models--org--repo/blobs"


def pull(name=REPO, **env):
    result = larder("pull", "--no-check", name, env=env)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.removesuffix("\n"))


def refusal(name=REPO, **env):
    result = larder("pull", "--no-check", name, env=env)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def huggingface_hub_download(name, **options):
    """In a process of its own, because the library reads its variables on import."""
    call = f"import huggingface_hub as h; print(h.hf_hub_download({REPO!r}, {name!r}, **{options}))"
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
    output = subprocess.check_output([sys.executable, "-c", call], env=os.environ | quiet)
    return Path(output.decode().strip())


def test_takes_only_what_is_needed_into_the_standard_layout(hub, blobs):
    snapshot = pull()
    assert snapshot == blobs.parent / "snapshots" / hub.commit
    assert contents(snapshot) == SMALL | {"model.safetensors": WEIGHTS}
    assert os.readlink(snapshot / "model.safetensors") == f"../../blobs/{WEIGHTS_HASH}"
    assert (blobs.parent / "refs/main").read_text() == hub.commit


@pytest.mark.parametrize("settings", [{}, {"markov_head_type": "rnn_hidden"}])
def test_a_head_beside_the_weights_comes_only_if_it_is_used(hub, settings):
    config = json.dumps({"mtp_config": settings}).encode()
    hub.files |= {"config.json": config, "mtp.safetensors": b"head"}
    assert (pull() / "mtp.safetensors").exists() == bool(settings)


def test_shares_the_cache_with_huggingface_hub_both_ways(hub):
    theirs = huggingface_hub_download("model.safetensors")
    snapshot = pull()
    assert snapshot == theirs.parent
    assert hub.offsets() == [0]
    ours = huggingface_hub_download("tokenizer.json", local_files_only=True)
    assert ours.read_bytes() == SMALL["tokenizer.json"]


def test_takes_the_shards_that_the_index_names(hub):
    shards = {"a #1.safetensors": b"1", "b.safetensors": b"2"}
    index = {"weight_map": {"x": "a #1.safetensors", "y": "b.safetensors", "z": "b.safetensors"}}
    wanted = SMALL | shards | {"model.safetensors.index.json": json.dumps(index).encode()}
    hub.files = UNWANTED | wanted
    snapshot = pull()
    assert contents(snapshot) == wanted
    (snapshot / "b.safetensors").resolve().unlink()
    assert "HF_HUB_OFFLINE" in refusal(HF_HUB_OFFLINE="1")


def test_takes_every_shard_of_one_quantization(hub):
    wanted = {f"Q4_K_M/m-Q4_K_M-0000{i}-of-00003.gguf": bytes([i]) for i in (1, 2, 3)}
    wanted["mmproj-F16.gguf"] = b"v"
    hub.files = wanted | {"m-Q8_0.gguf": b"8", "mmproj-Q4_K_M.gguf": b"w"}
    first = pull(f"{REPO}:q4_k_m")
    assert first.name == "m-Q4_K_M-00001-of-00003.gguf"
    assert contents(first.parents[1]) == wanted
    assert "m-Q8_0" in refusal(f"{REPO}:Q5_K_M")


def test_a_new_commit_costs_only_what_changed(hub):
    pull()
    hub.commit = "b" * 40
    hub.files["config.json"] = b"{ }"
    snapshot = pull()
    assert (snapshot.name, (snapshot / "config.json").read_bytes()) == (hub.commit, b"{ }")
    assert hub.offsets() == [0]
    assert pull(HF_HUB_OFFLINE="true") == snapshot


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_goes_on_after_a_broken_connection(hub, honours_ranges):
    hub.cuts, hub.honours_ranges = [100_000], honours_ranges
    assert (pull() / "model.safetensors").read_bytes() == WEIGHTS
    assert hub.offsets() == [0, 100_000]


def test_waits_for_the_rate_limit(hub):
    hub.rate_limits = ['"api";r=0;t=0']
    assert (pull() / "model.safetensors").read_bytes() == WEIGHTS
    assert hub.requests[0].path == hub.requests[1].path


def test_a_download_waits_for_the_rate_limit(hub, blobs):
    hub.files = {"m.gguf": WEIGHTS}
    hub.cuts, hub.may_cut = [100_000], threading.Event()
    with subprocess.Popen(PULL, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: hub.offsets(), "the first request")
        wait_until(lambda: not hub.cuts, "its reply")
        hub.rate_limits = ['"resolvers";r=0;t=0']
        hub.may_cut.set()
        assert "rate limit" in process.communicate(timeout=PATIENCE_S)[1]
    assert (blobs / WEIGHTS_HASH).read_bytes() == WEIGHTS


def test_does_not_wait_longer_than_the_hubs_window(hub):
    hub.rate_limits = ['"api";r=0;t=86400']
    assert "answered 429" in refusal()


def test_resumes_after_ctrl_c(hub, blobs):
    hub.cuts, hub.may_cut = [100_000], threading.Event()
    partial = blobs / f"{WEIGHTS_HASH}.incomplete"
    with subprocess.Popen(PULL) as process:
        wait_until(lambda: partial.exists() and partial.stat().st_size == 100_000, "the first part")
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert "HF_HUB_OFFLINE" in refusal(HF_HUB_OFFLINE="1")
    assert (pull() / "model.safetensors").read_bytes() == WEIGHTS
    assert hub.offsets() == [0, 100_000]


def interrupt_three_ranges(hub, blobs):
    """The hub ends none of its replies, so they can only all arrive at once."""
    hub.files["model.safetensors"] = LONG
    hub.cuts, hub.may_cut = [100_000] * 3, threading.Event()

    def sizes():
        return [path.stat().st_size for path in blobs.glob(f"{LONG_HASH}*")]

    with subprocess.Popen(PULL) as process:
        wait_until(lambda: sizes() == [100_000] * 3, "three ranges")
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    hub.requests.clear()
    return blobs / f"{LONG_HASH}.incomplete"


def test_ranges_come_at_once_and_each_resumes(hub, blobs):
    assert interrupt_three_ranges(hub, blobs).read_bytes() == LONG[:100_000]
    assert (pull() / "model.safetensors").read_bytes() == LONG
    assert sorted(hub.offsets()) == [100_000, PIECE + 100_000, 2 * PIECE + 100_000]
    assert not list(blobs.glob("*.incomplete"))


@pytest.mark.parametrize("reached", [PIECE, PIECE + 50_000, PIECE + 200_000, len(LONG)])
def test_goes_on_from_where_another_program_took_the_start(hub, blobs, reached):
    interrupt_three_ranges(hub, blobs).write_bytes(LONG[:reached])
    assert (pull() / "model.safetensors").read_bytes() == LONG
    last = 2 * PIECE + 100_000
    assert sorted(hub.offsets()) == (
        [max(reached, PIECE + 100_000), last] if reached < last else []
    )
    assert not list(blobs.glob("*.incomplete"))


def test_huggingface_hub_finishes_what_was_interrupted(hub, blobs):
    interrupt_three_ranges(hub, blobs)
    assert huggingface_hub_download("model.safetensors").read_bytes() == LONG
    pull()
    assert not list(blobs.glob("*.incomplete"))


def test_a_damaged_range_is_fetched_again(hub, blobs):
    interrupt_three_ranges(hub, blobs)
    (blobs / f"{LONG_HASH}.from-{PIECE}.incomplete").write_bytes(b"wrong")
    assert (pull() / "model.safetensors").read_bytes() == LONG


def test_a_server_without_ranges_sends_a_long_file_whole(hub):
    hub.files["model.safetensors"], hub.honours_ranges = LONG, False
    assert (pull() / "model.safetensors").read_bytes() == LONG


@pytest.mark.parametrize("reply", [(200, b"<html>maintenance</html>"), (403, b"expired")])
def test_a_stray_reply_from_storage_costs_only_its_request(hub, blobs, reply):
    interrupt_three_ranges(hub, blobs)
    hub.intrusions = [reply]
    assert (pull() / "model.safetensors").read_bytes() == LONG
    assert len(hub.offsets()) == 4
    assert set(hub.offsets()) == {100_000, PIECE + 100_000, 2 * PIECE + 100_000}


def test_a_page_in_place_of_a_whole_file_is_not_written(hub):
    hub.intrusions = [(200, b"<html>maintenance</html>")]
    assert (pull() / "model.safetensors").read_bytes() == WEIGHTS
    assert hub.offsets() == [0, 0]


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_whole_file_in_place_of_a_range_keeps_what_has_come(hub, blobs, honours_ranges):
    interrupt_three_ranges(hub, blobs)
    hub.intrusions, hub.honours_ranges = [(200, LONG)], honours_ranges
    assert (pull() / "model.safetensors").read_bytes() == LONG
    assert min(hub.offsets()) == 100_000
    assert not list(blobs.glob("*.incomplete"))


def test_files_come_at_once_under_one_bar(hub):
    shards = {f"m-{i:05}-of-00010.gguf": bytes([i]) * 10_240 for i in range(1, 11)}
    hub.files, hub.cuts, hub.may_cut = shards, [1024] * 10, threading.Event()
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(PULL, stdout=subprocess.PIPE, stderr=theirs, text=True) as process:
        while not re.search(rb"  8% .*\(8.0 KiB of 100.0 KiB, [^,]+/s, [^,]+ left\)", shown):
            assert select.select([ours], [], [], PATIENCE_S)[0]
            shown += os.read(ours, 4096)
            assert len(shown) < 20_000, shown[-200:]
        assert len(hub.offsets()) == 8
        hub.may_cut.set()
        first = Path(process.communicate(timeout=PATIENCE_S)[0].strip())
    os.close(ours)
    os.close(theirs)
    assert contents(first.parent) == shards


def test_files_with_the_same_contents_come_once(hub):
    hub.files = {f"m-0000{i}-of-00002.gguf": b"same" for i in (1, 2)}
    assert contents(pull().parent) == hub.files
    assert hub.offsets() == [0]


@pytest.mark.parametrize(
    ("left", "offsets"),
    [(b"wrong", [5, 0]), (WEIGHTS, []), (WEIGHTS + b"more", [0])],
    ids=["damaged", "whole", "too long"],
)
def test_checks_what_an_earlier_run_left(hub, blobs, left, offsets):
    blobs.mkdir(parents=True)
    (blobs / f"{WEIGHTS_HASH}.incomplete").write_bytes(left)
    assert (pull() / "model.safetensors").read_bytes() == WEIGHTS
    assert hub.offsets() == offsets


@pytest.mark.parametrize("name", ["tokenizer.json", "model.safetensors"])
def test_discards_a_file_with_the_wrong_hash(hub, blobs, name):
    hub.served[name] = hub.files[name][::-1]
    message = refusal()
    assert name in message and "hash" in message
    assert not list(blobs.glob(hash_of(name, hub.files[name]) + "*"))


def test_stops_at_the_listed_size(hub):
    hub.served["model.safetensors"], hub.honours_ranges = WEIGHTS * 2, False
    hub.declares_lengths = False
    assert "longer than" in refusal()


def test_refuses_what_the_disk_cannot_hold(hub, blobs):
    hub.listed["model.safetensors"] = {"size": 1 << 44}
    assert "needs 16.0 TiB" in refusal()
    assert not blobs.exists()


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"path": "../../m.gguf"}, "unsafe file name"),
        ({"path": "/m.gguf"}, "unsafe file name"),
        ({"path": "m\0.gguf"}, "unsafe file name"),
        ({"lfs": {"oid": "../" + "a" * 61}}, "no valid hash"),
        ({"size": "large"}, "unexpected JSON"),
    ],
)
def test_refuses_an_unsafe_listing(hub, tmp_path, entry, cause):
    hub.files, hub.listed = {"m.gguf": b"x"}, {"m.gguf": entry}
    assert cause in refusal()
    assert not list(tmp_path.iterdir())


def test_the_token_goes_to_the_hub_alone(hub, tmp_path):
    hub.token = "hf_right"
    assert "HF_TOKEN" in refusal()
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfhf_right\r\n")
    assert "hf_wrong" not in refusal(HF_TOKEN="hf_wrong")
    pull()
    assert [request.authorization for request in hub.requests if request.to_storage] == [None]


def test_hf_hub_cache_wins_over_hf_home(hub, tmp_path):
    assert pull(HF_HUB_CACHE=f"{tmp_path}/other/").is_relative_to(tmp_path / "other")


def test_waits_for_another_download_of_the_same_file(hub, tmp_path):
    path = tmp_path / f"hub/.locks/models--org--repo/{WEIGHTS_HASH}.lock"
    path.parent.mkdir(parents=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = subprocess.Popen(PULL, stderr=subprocess.PIPE, text=True)
        assert any("Waiting" in line for line in process.stderr)
        assert hub.offsets() == []
    process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 0


def test_the_variables_older_names_count(hub, tmp_path):
    hub.token = "secret"
    older = {"HUGGINGFACE_HUB_CACHE": str(tmp_path / "old"), "HUGGING_FACE_HUB_TOKEN": "secret"}
    assert "is set" in refusal(TRANSFORMERS_OFFLINE="1", **older)
    assert pull(**older).is_relative_to(tmp_path / "old")
