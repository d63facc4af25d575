"""A model on several drives, and `larder mirror`."""

import json
import os
import resource
import shutil
import signal
import subprocess

import pytest
from gguf import GGUFReader

from tests.e2e.continuity import held, replace
from tests.e2e.scaling import answer, in_mid_stream, undisturbed_stream
from tests.e2e.support import LARDER, larder, private_instance, serve, wait_until
from tests.fixtures import oracle_model
from tests.fixtures.bench_model import write_bench_model
from tests.fixtures.folder import write_folder
from tests.fixtures.gguf_file import write_gguf

SMALL = ["--expert-cache", "min", "--threads", "1"]
TOKENS = 150


@pytest.fixture(scope="module")
def expected(tiny_model):
    with serve(tiny_model) as server:
        return answer(server), undisturbed_stream(server, TOKENS)


@pytest.fixture
def model(tmp_path):
    write_folder(tmp_path / "model", *oracle_model("qwen3_moe"), shards=3)
    return tmp_path / "model"


@pytest.fixture
def copy(model, tmp_path):
    return shutil.copytree(model, tmp_path / "a, b", copy_function=shutil.copy)


def drives(server):
    return server.call("/status")["drives"]


def wait_for_reads(server, index, reply):
    def bytes_read():
        """The model's own folder has an entry for each shard, and a slow one is seldom tried."""
        entries = drives(server)
        own = [each for each in entries if each["path"].endswith(".safetensors")]
        return sum(each["bytes_read"] for each in (own if index == 0 else [entries[index]]))

    before = bytes_read()

    def has_read():
        assert answer(server) == reply
        return bytes_read() > before

    wait_until(has_read, f"reads from drive {index}")


def refusal(*arguments):
    result = larder(*arguments, "--instance", private_instance())
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


def mirror(model, folder, *flags):
    result = larder("mirror", model, "--to", folder, "--instance", private_instance(), *flags)
    assert result.returncode == 0, result.stderr
    return result.stderr


def listed_bytes(folder):
    files = json.loads((folder / "mirror.json").read_text())["files"]
    return sum(end - begin for extents in files for begin, end in extents)


def test_reads_are_spread_over_all_copies(model, copy, expected, tmp_path):
    one_shard = tmp_path / "third"
    one_shard.mkdir()
    shutil.copy(max(model.glob("*.safetensors")), one_shard)
    with serve(model, *SMALL, "--mirror", f"{copy}/", "--mirror", one_shard) as server:
        for index in (0, 3, 4):
            wait_for_reads(server, index, expected[0])
        before = drives(server)
        assert sum(drive["bytes_read"] for drive in before) == server.store()["bytes_read"]
        replace(server, "loader")
        assert drives(server)[3]["bytes_read"] >= before[3]["bytes_read"]


def remove(folder):
    for file in folder.glob("*.safetensors"):
        file.unlink()


def cut_short(folder):
    for file in folder.glob("*.safetensors"):
        os.truncate(file, 1000)


@pytest.mark.parametrize(("index", "harm"), [(3, remove), (3, cut_short), (0, cut_short)])
def test_a_drive_is_dropped_in_mid_stream_and_taken_back(model, copy, expected, index, harm):
    folder = copy if index else model
    spare = shutil.copytree(folder, folder.with_name("spare"))
    with serve(model, *SMALL, "--mirror", copy) as server:
        got, loader = [], server.pid("loader")
        with in_mid_stream(server, got, TOKENS), held(loader):
            harm(folder)
        assert got == expected[1]
        wait_until(
            lambda: answer(server) == expected[0] and drives(server)[index]["state"] == "off",
            "the drive to be dropped",
        )
        assert "drive    off" in larder("status", "--url", server.url).stdout
        for file in spare.glob("*.safetensors"):
            file.replace(folder / file.name)
        wait_for_reads(server, index, expected[0])


def test_a_request_fails_only_when_no_copy_is_left(model, copy):
    with serve(model, *SMALL, "--mirror", copy) as server:
        cut_short(model)
        cut_short(copy)
        with server.open("/v1/completions", {"prompt": [5, 6], "max_tokens": 2}) as reply:
            assert "has become shorter" in json.load(reply)["error"]["message"]


def test_a_copy_that_differs_is_refused(model, copy, expected):
    shard = max(copy.glob("*.safetensors"))
    right = shard.read_bytes()
    wrong = bytearray(right)
    wrong[len(wrong) // 2] ^= 1
    with serve(model, *SMALL, "--mirror", copy) as server:
        shard.write_bytes(wrong)
        wait_until(
            lambda: answer(server) == expected[0] and "differs" in drives(server)[3]["reason"],
            "the copy to be refused",
        )
    assert f"at byte {len(wrong) // 2}" in refusal("serve", model, "--mirror", copy)
    shard.write_bytes(right[:-1])
    assert "bytes and not" in refusal("serve", model, "--mirror", copy)
    remove(copy)
    assert "none of the model's files" in refusal("serve", model, "--mirror", copy)
    assert "cannot open the mirror" in refusal("serve", model, "--mirror", copy / "typo")


@pytest.mark.parametrize("kind", ["indexed", "unindexed", "gguf"])
def test_shards_may_lie_on_different_drives(model, kind, tmp_path):
    if kind == "gguf":
        shards = write_gguf(tmp_path / "m.gguf", *oracle_model("qwen3_moe"), tensors_a_shard=20)
        model = shards[-1]
    else:
        shards = sorted(model.glob("*.safetensors"))
    if kind == "unindexed":
        (model / "model.safetensors.index.json").unlink()
    with serve(model) as server:
        whole = answer(server)
    for i in (0, 1):
        (tmp_path / str(i)).mkdir()
        shutil.move(shards[i], tmp_path / str(i))
    assert "missing" in refusal("serve", model)
    config = tmp_path / "settings.yaml"
    config.write_text(f"mirror:\n- {tmp_path}/0\n- {tmp_path}/1/{shards[1].name}\n")
    with serve(model, *SMALL, "--config", config) as server:
        assert answer(server) == whole
        assert drives(server)[1]["path"] == str(tmp_path / "1" / shards[1].name)


def test_a_partial_mirror_has_the_hottest_experts(tiny_model, expected, tmp_path):
    folder, state, trace = tmp_path / "part", tmp_path / "state", tmp_path / "trace"
    with serve(tiny_model, "--state-dir", state, "--trace", trace) as server:
        server.call("/v1/completions", {"prompt": [5], "max_tokens": 1})
        wait_until(lambda: server.call("/experts")["layers"][-1]["heat"].strip("0"), "heat")
        assert "No heat" not in mirror(
            tiny_model, folder, "--size", "30%", "--instance", server.instance
        )
    size = (tiny_model / "model.safetensors").stat().st_size
    assert 0.2 * size < listed_bytes(folder) <= 0.3 * size
    assert "0 B copied" in mirror(tiny_model, folder, "--size", "30%", "--state-dir", state)

    data = (tiny_model / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header, part = json.loads(data[8:start]), next(folder.glob("*.part")).read_bytes()
    first_layer = json.loads(trace.read_text().splitlines()[1])[0]
    for expert in first_layer:
        begin, end = header[f"model.layers.0.mlp.experts.{expert}.up_proj.weight"]["data_offsets"]
        assert part[start + begin : start + end] == data[start + begin : start + end]
    with serve(tiny_model, *SMALL, "--mirror", folder) as server:
        wait_for_reads(server, 1, expected[0])
        assert "No heat" in mirror(tiny_model, folder, "--size", "15%")
        wait_for_reads(server, 1, expected[0])
    assert next(folder.glob("*.part")).stat().st_blocks * 512 < 0.2 * size


def test_a_copy_goes_on_from_where_it_failed(model, expected, tmp_path):
    folder, shards = tmp_path / "part", sorted(model.glob("*.safetensors"))
    sizes = [shard.stat().st_size for shard in shards]
    blocker = folder / f"3-{shards[2].name}.part"
    (blocker / "inside").mkdir(parents=True)
    assert blocker.name in refusal("mirror", model, "--to", folder)
    shutil.rmtree(blocker)
    mirror(model, folder, "--size", "30%")
    held_before = listed_bytes(folder)

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (min(sizes) // 2,) * 2)

    command = [LARDER, "mirror", model, "--to", folder, "--instance", private_instance()]
    result = subprocess.run(
        command, preexec_fn=limit_files, restore_signals=False, capture_output=True
    )
    assert result.returncode == 1, result.stderr
    assert held_before <= listed_bytes(folder) < sum(sizes)
    with serve(model, *SMALL, "--mirror", folder) as server:
        wait_for_reads(server, 3, expected[0])
    mirror(model, folder)
    for i, shard in enumerate(shards):
        assert (folder / f"{i + 1}-{shard.name}.part").read_bytes() == shard.read_bytes()


def test_a_foreign_or_damaged_mirror_is_refused_and_left_alone(model, copy, oracle, tmp_path):
    folder = tmp_path / "part"
    mirror(model, folder, "--size", "50%")
    index = json.loads((folder / "mirror.json").read_text())
    assert "another checkpoint" in refusal("mirror", oracle("olmoe"), "--to", folder)
    assert "a folder of its own" in refusal("mirror", model, "--to", copy)
    assert "raise --size" in refusal("mirror", model, "--to", folder, "--size", "1K")
    assert json.loads((folder / "mirror.json").read_text()) == index
    shortest = min(file.stat().st_size for file in folder.glob("*.part"))
    for change, message in [
        ({"version": 2}, "has version 2"),
        ({"files": [[]]}, "damaged"),
        ({"files": 3 * [[[0, 1 << 40]]]}, "damaged"),
        ({"files": 3 * [[[0, shortest]]]}, "differs"),
    ]:
        (folder / "mirror.json").write_text(json.dumps(index | change))
        assert message in refusal("serve", model, "--mirror", folder)


def test_a_fine_tune_put_over_both_copies_is_not_mixed_in(model, copy, expected, tmp_path):
    config, tensors = oracle_model("qwen3_moe")
    with serve(model, *SMALL, "--mirror", copy) as server:
        for folder in (model, copy):
            write_folder(tmp_path / "tuned", config, {k: -v for k, v in tensors.items()}, shards=3)
            for file in (tmp_path / "tuned").glob("*.safetensors"):
                file.replace(folder / file.name)
        wait_until(
            lambda: answer(server) == expected[0] and "differs" in drives(server)[3]["reason"],
            "the copy to be refused",
        )


def flip(path, at):
    with path.open("r+b") as file:
        old = os.pread(file.fileno(), 1, at)
        os.pwrite(file.fileno(), bytes([old[0] ^ 1]), at)


def test_every_expert_of_a_large_copy_is_sampled_and_after_a_write_compared(tmp_path):
    model, copy = tmp_path / "m.gguf", tmp_path / "other/name.gguf"
    copy.parent.mkdir()
    write_bench_model(model, 1)
    shutil.copy(model, copy)
    experts = next(each for each in GGUFReader(model).tensors if "down_exps" in each.name)
    middle = int(experts.data_offset + experts.n_bytes // experts.shape[-1] * 15 // 2)
    flip(copy, middle)
    assert f"at byte {middle}" in refusal("serve", model, "--mirror", copy)
    flip(copy, middle)
    at = model.stat().st_size - 1_000_000
    body = {"prompt": [5], "max_tokens": 1}
    with serve(model, *SMALL, "--mirror", copy, "--context", "64") as server:
        flip(copy, at)
        wait_until(
            lambda: server.call("/v1/completions", body) and str(at) in drives(server)[1]["reason"],
            "the copy to be refused",
        )
