"""No model passes for another: not in saved state, a kept cache, a worker or a mirror."""

import json
import os
import shutil
import signal

import pytest

from tests.e2e.continuity import ask, prompt
from tests.e2e.scaling import answer, wait_for_reason, wait_for_work, workers_of
from tests.e2e.support import larder, private_instance, serve, wait_until
from tests.e2e.test_stored import STORED

SMALL = ["--expert-cache", "min", "--threads", "1"]
ATTENTION = "model.layers.0.self_attn.v_proj.weight"


def tuned(base, folder, name, where=slice(0, 256)):
    """A copy with the same sizes and times, in which some of a tensor's floats are negated.

    By default those lie outside the samples of the quick fingerprint.
    """
    file = shutil.copytree(base, folder) / "model.safetensors"
    data, stamp = bytearray(file.read_bytes()), file.stat()
    start = 8 + int.from_bytes(data[:8], "little")
    begin, end = json.loads(data[8:start])[name]["data_offsets"]
    for at in range(start + begin + 3, start + end, 4)[where]:
        data[at] ^= 0x80
    file.write_bytes(data)
    os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    return folder


@pytest.fixture(scope="module")
def fine_tune(tiny_model, tmp_path_factory):
    return tuned(tiny_model, tmp_path_factory.mktemp("tuned") / "model", ATTENTION)


@pytest.fixture(scope="module")
def answers(tiny_model, fine_tune):
    found = {}
    for model in (tiny_model, fine_tune):
        with serve(model) as server:
            found[model] = ask(server, prompt(1, 20))[1], answer(server)
    assert found[tiny_model][0] != found[fine_tune][0]
    return found


def test_a_fine_tune_does_not_answer_from_its_bases_state(tiny_model, fine_tune, answers, tmp_path):
    for model, reused in [(tiny_model, 0), (fine_tune, 0), (tiny_model, 16), (fine_tune, 16)]:
        with serve(model, "--state-dir", tmp_path) as server:
            assert ask(server, prompt(1, 20)) == (reused, answers[model][0])
    assert len(list(tmp_path.glob("*.heir"))) == 1, "the two must share a fingerprint"
    assert len(list(tmp_path.glob("*.heat"))) == 2


def test_old_state_goes_to_the_first_checkpoint_alone(tiny_model, fine_tune, answers, tmp_path):
    state = shutil.copytree(STORED / "1/qwen3_moe", tmp_path / "state")
    with serve(tiny_model, "--state-dir", state):
        pass
    with serve(fine_tune, "--state-dir", state, "--expert-cache", "50%") as server:
        assert server.store()["experts_resident"] == 0
        assert ask(server, prompt(1, 20)) == (0, answers[fine_tune][0])
    with serve(tiny_model, "--state-dir", state) as server:
        assert ask(server, prompt(1, 20)) == (16, answers[tiny_model][0])


def test_a_kept_cache_goes_by_what_the_files_hold(tiny_model, fine_tune, answers, tmp_path):
    instance, copy = private_instance(), shutil.copytree(tiny_model, tmp_path / "copy")
    try:
        for model, reused in [(tiny_model, 0), (copy, 19), (fine_tune, 0)]:
            with serve(model, "--keep-cache", instance=instance) as server:
                expected = answers.get(model, answers[tiny_model])[0]
                assert ask(server, prompt(1, 20)) == (reused, expected)
    finally:
        larder("drop-cache", "--instance", instance)


def test_a_worker_goes_by_the_experts_that_it_holds(tiny_model, fine_tune, answers, tmp_path):
    expert = "model.layers.0.mlp.experts.0.down_proj.weight"
    other = tuned(tiny_model, tmp_path / "other", expert, slice(None))
    with (
        serve(tiny_model, "--share", "1/2", "--threads", "1", verb="worker") as first,
        serve(tiny_model, "--share", "2/2", "--threads", "1", verb="worker") as second,
    ):
        workers = ["--workers", f"127.0.0.1:{first.port},127.0.0.1:{second.port}"]
        with serve(fine_tune, *SMALL, *workers) as server:
            wait_for_work(server, 0, answers[fine_tune][1])
        with serve(other, *SMALL, *workers) as server:
            wait_for_reason(server, 0, "another checkpoint's experts")
            wait_until(lambda: workers_of(server)[1]["state"] == "on", "the other worker")


def test_a_partial_mirror_goes_by_the_experts_that_it_holds(tiny_model, tmp_path):
    part = tmp_path / "part"
    assert larder("mirror", tiny_model, "--to", part).returncode == 0
    model = tuned(tiny_model, tmp_path / "attention", ATTENTION, slice(None))
    with serve(model) as server:
        expected = answer(server)
    with serve(model, *SMALL, "--mirror", part) as server:
        wait_until(lambda: server.call("/status")["drives"][1]["state"] == "on", "the mirror")
        while server.call("/status")["drives"][1]["bytes_read"] == 0:
            assert answer(server) == expected
    expert = "model.layers.0.mlp.experts.3.up_proj.weight"
    other = tuned(tiny_model, tmp_path / "expert", expert, slice(None))
    result = larder("serve", other, "--mirror", part, "--instance", private_instance())
    assert (result.returncode, "it differs from" in result.stderr) == (1, True)


def test_a_write_whose_time_is_put_back_is_found(tiny_model, fine_tune, tmp_path):
    file = shutil.copytree(tiny_model, tmp_path / "model") / "model.safetensors"
    with serve(file.parent, *SMALL) as server:
        shutil.copy2(fine_tune / file.name, file)
        for _ in range(2):
            with server.open("/v1/completions", {"prompt": [5, 6], "max_tokens": 2}) as reply:
                assert "it has changed" in json.load(reply)["error"]["message"]
            old = server.pid("loader")
            os.kill(old, signal.SIGKILL)
            wait_until(lambda old=old: server.pid("loader") not in (None, old), "another loader")


def test_a_file_is_not_trusted_while_it_is_being_written(tiny_model, answers, tmp_path):
    file = shutil.copytree(tiny_model, tmp_path / "model") / "model.safetensors"
    with serve(file.parent, *SMALL) as server:
        with file.open("r+b", buffering=0) as writer:
            writer.write(file.read_bytes()[:8])
            with server.open("/v1/completions", {"prompt": [5, 6], "max_tokens": 2}) as reply:
                assert "it has changed" in json.load(reply)["error"]["message"]
        assert answer(server) == answers[tiny_model][1]
