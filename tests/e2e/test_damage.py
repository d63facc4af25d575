"""Weights that are damaged on disk or in RAM, and drives that hang."""

import itertools
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.e2e.continuity import ask, prompt, replace, swap
from tests.e2e.mock_hub import REPO
from tests.e2e.scaling import wait_until_warm
from tests.e2e.support import GREEDY, PATIENCE_S, larder, serve, wait_until
from tests.fixtures import read_config
from tests.fixtures.folder import write_folder
from tests.fixtures.gguf_file import MIXTURE, widened, write_gguf
from tests.fixtures.weights import draw_tensors
from tests.proof.damage import experts_of, flip_in_file, tensors_of, weights_of
from tests.proof.drive import SOURCE, mounted

SMALL = ["--expert-cache", "min"]
QUESTION = prompt(0, 40)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """Its experts are far larger than the samples by which it is known."""
    folder, config = tmp_path_factory.mktemp("sound"), widened(read_config("qwen3_moe"))
    write_folder(folder, config, draw_tensors(config, 0))
    return folder


@pytest.fixture(scope="module")
def expected(sound):
    with serve(sound) as server:
        return ask(server, QUESTION)[1]


@pytest.fixture
def model(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "model")


@pytest.fixture
def drive(sound, tmp_path):
    """It has the model in the folder `drive`."""
    with ExitStack() as stack:
        try:
            made = stack.enter_context(mounted(sound, tmp_path / "drive"))
        except OSError as error:
            pytest.skip(f"a drive that hangs needs root and FUSE: {error}")
        yield made


def flip_experts(model):
    """The top byte of a number in each matrix, where no sample lies. Doing it twice undoes it."""
    file = model / "model.safetensors"
    flip_in_file(file, [at[len(at) // 4 + 3] for at in experts_of(file)])


def attempt(server, salt):
    """The answer, with nothing reused, or else the error."""
    body = GREEDY | {"prompt": QUESTION, "max_tokens": 4, "logprobs": 1, "cache_salt": salt}
    with server.open("/v1/completions", body) as reply:
        result = json.load(reply)
    return result["choices"][0] if reply.status == 200 else result["error"]["message"]


def health(server):
    with server.open("/health") as reply:
        return reply.status


def wait_for_the_survey(server):
    store = server.store
    wait_until(lambda: store()["checksums_known"] == store()["checksums_total"], "the survey")


@pytest.mark.parametrize("known_by", ["a request", "the survey"])
def test_a_file_that_is_rewritten_in_place_fails_requests_by_name(model, sound, expected, known_by):
    file = model / "model.safetensors"
    with serve(model, *SMALL) as server:
        if known_by == "a request":
            assert attempt(server, "a") == expected
        else:
            read = server.store()["bytes_read"]
            wait_for_the_survey(server)
            assert server.store()["bytes_read"] == read
        flip_experts(model)
        error = attempt(server, "b")
        assert f"{file}: expert " in error and "checksum" in error
        wait_until(lambda: health(server) == 503, "the fault")
        assert "bad reads" in larder("status", "--instance", server.instance).stdout
        replace_loader = swap(server, None, "--service", "loader")
        assert replace_loader.returncode == 0 and "checksum" in attempt(server, "c")
        if known_by == "a request":
            flip_experts(model)
        else:
            Path(shutil.copy(sound / "model.safetensors", model / "new")).replace(file)
        wait_until(lambda: health(server) == 200, "the fault to end")
        assert attempt(server, "d") == expected


@pytest.mark.parametrize("damaged", ["the original", "the mirror"])
def test_a_damaged_copy_is_read_around(model, sound, tmp_path, expected, damaged, capfd):
    mirror = shutil.copytree(sound, tmp_path / "mirror")
    with serve(model, *SMALL, "--mirror", mirror) as server:
        assert attempt(server, "first") == expected
        if damaged == "the original":
            flip_experts(model)
        else:  # with no sign of it
            file = mirror / "model.safetensors"
            before = file.stat()
            flip_experts(mirror)
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        salts = map(str, itertools.count())
        remedy = "without the mirror" if damaged == "the mirror" else "right in a mirror"
        log = []

        def has_read_around_it():
            assert attempt(server, next(salts)) == expected
            log.append(capfd.readouterr().err)
            return remedy in "".join(log)

        wait_until(has_read_around_it, "a read of the other copy")
        assert server.store()["damaged_reads"] > 0


def test_a_pull_knows_damage_that_comes_before_the_first_read(sound, empty_hub, monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    empty_hub.files = {file.name: file.read_bytes() for file in sound.iterdir()}
    pulled = larder("pull", REPO)
    assert pulled.returncode == 0, pulled.stderr
    model = Path(pulled.stdout.strip())
    flip_experts(model)
    with serve(model) as server:
        assert server.store()["checksums_known"] == server.store()["checksums_total"]
        assert "checksum" in attempt(server, "a")
    next(model.parents[1].glob("larder/*.checksums")).unlink()
    assert "does not have the hash" in larder("pull", REPO).stderr


@pytest.mark.parametrize("tensor", ["model.norm.weight", "model.layers.0.mlp.experts."])
def test_damage_in_ram_is_repaired_and_what_it_spoilt_is_dropped(sound, tmp_path, expected, tensor):
    file, pages = sound / "model.safetensors", tmp_path / "state/conversations"
    with serve(sound, "--state-dir", pages.parent) as server:
        assert ask(server, QUESTION) == (0, expected)
        wait_until(lambda: list(pages.glob("*.page")), "a saved page")
        with weights_of(server) as weights:
            whole = file.read_bytes()
            sought = [at for name, at in tensors_of(file).items() if name.startswith(tensor)]
            found = [weights.find(whole[at.start : at.start + 64]) for at in sought]
            offset = next(offset for offset in found if offset)
            right = weights.memory[offset + 1]
            replace(server, "compute", lambda _: weights.flip(offset + 1))
            wait_until(lambda: weights.memory[offset + 1] == right, "the right byte")
        assert server.store()["repairs"] == 1
        assert ask(server, QUESTION) == (0, expected)


def test_damage_to_a_repacked_expert_is_found_by_the_next_loader(tmp_path):
    config = widened(read_config("qwen3_moe"))
    [model] = write_gguf(tmp_path / "model.gguf", config, draw_tensors(config, 0), MIXTURE)
    with serve(model) as server:
        _, answer = ask(server, QUESTION)
        scrubs = server.store()["scrubs"]
        wait_until(lambda: server.store()["scrubs"] > scrubs + 1, "a whole pass")
        assert server.store()["repairs"] == 0

        def crash(loader):
            with weights_of(server) as weights:
                os.kill(loader, signal.SIGKILL)
                for offset in range(0, weights.arena_bytes, 1000):
                    weights.flip(weights.arena_start + offset)

        resident = server.store()["experts_resident"]
        replace(server, "loader", crash)
        wait_until(lambda: server.store()["repairs"] >= resident, "every expert's repair")
        wait_until(lambda: server.call("/status")["ready"], "compute")
        assert ask(server, QUESTION) == (0, answer)


def test_a_dense_weight_is_repaired_from_a_mirror_or_else_health_says_why(
    model, sound, tmp_path, expected
):
    file, mirror = model / "model.safetensors", shutil.copytree(sound, tmp_path / "mirror")
    norm = tensors_of(file)["model.norm.weight"]
    both = [file, mirror / file.name]
    with serve(model, "--mirror", mirror) as server, weights_of(server) as weights:
        offset = weights.find(file.read_bytes()[norm.start : norm.stop])
        for each in both:
            flip_in_file(each, [norm.start])
        weights.flip(offset)
        wait_until(lambda: "checksum" in server.call("/status")["reason"], "the fault")
        flip_in_file(both[1], [norm.start])
        wait_until(lambda: server.call("/status")["services"]["compute"], "the repair")
        flip_in_file(file, [norm.start])
        wait_until(lambda: health(server) == 200, "the fault to end")
        assert attempt(server, "a") == expected


def test_damage_in_a_worker_drops_the_kv_cache_of_its_user(sound, expected):
    file = sound / "model.safetensors"
    with (
        serve(sound, "--share", "1/1", verb="worker") as worker,
        serve(sound, *SMALL, "--workers", f"127.0.0.1:{worker.port}") as server,
    ):
        wait_until_warm(server)
        assert ask(server, QUESTION) == (0, expected)
        with weights_of(worker) as weights:
            whole = file.read_bytes()
            found = (weights.find(whole[at.start : at.start + 64]) for at in experts_of(file))
            offset = next(offset for offset in found if offset)
            replace(server, "compute", lambda _: weights.flip(offset))
        assert ask(server, QUESTION) == (0, expected)


def test_a_read_that_is_wrong_once_is_tried_again(drive, tmp_path, expected):
    with serve(tmp_path / "drive", *SMALL) as server:
        wait_for_the_survey(server)
        drive.garbles = 1
        assert attempt(server, "a") == expected
        assert server.store()["damaged_reads"] == 1


def test_a_decode_step_sends_no_token_from_a_read_that_proves_wrong(drive, tmp_path):
    request = GREEDY | {"prompt": QUESTION, "max_tokens": 40, "logprobs": 1}
    with serve(tmp_path / "drive", *SMALL, "--prefetch=off") as server:

        def answer(garbles):
            chunks = server.stream("/v1/completions", request)
            first = [next(chunks) for _ in range(3)]
            drive.garbles = garbles
            return [chunk["choices"][0]["logprobs"] for chunk in (*first, *chunks)]

        assert answer(0) == answer(1)
        assert server.store()["damaged_reads"] == server.call("/status")["restarts"]["compute"] == 1


@pytest.mark.parametrize("io", ["auto", "threads"])
def test_a_drive_that_hangs_fails_only_the_requests_that_need_it(drive, tmp_path, expected, io):
    with serve(tmp_path / "drive", "--read-timeout", "5", "--io", io, "--prefetch=off") as server:
        _, cached = ask(server, [5], 1)
        with drive.hanging(), ThreadPoolExecutor(1) as pool:
            failing = pool.submit(attempt, server, "a")
            wait_until(drive.reads_held, "a read")
            assert server.call("/status")["services"]["loader"]
            assert ask(server, [5], 1)[1] == cached and not failing.done()
            assert f"model.safetensors: its drive, {SOURCE}, hangs" in failing.result()
            assert "hangs" in attempt(server, "b") and ask(server, [5], 1)[1] == cached
            wait_until(lambda: health(server) == 503, "the fault")
            assert SOURCE in larder("status", "--instance", server.instance).stdout
            assert "hangs" in larder("upgrade", "--instance", server.instance).stderr
        wait_until(lambda: health(server) == 200, "the fault to end")
        assert attempt(server, "c") == expected


def test_a_mirror_serves_while_a_drive_hangs_and_sigterm_still_works(
    drive, sound, tmp_path, expected
):
    flags = ["--read-timeout", "1", "--mirror", sound, "--state-dir", tmp_path / "state"]
    with serve(tmp_path / "drive", *flags, *SMALL) as server, drive.hanging():
        assert attempt(server, "a") == expected
        assert drive.reads_held() and health(server) == 200
        server.process.terminate()
        assert server.process.wait(PATIENCE_S) == 0


def test_a_hung_read_that_lands_wrong_is_found(drive, sound, tmp_path, expected):
    with serve(tmp_path / "drive", "--read-timeout", "1", "--mirror", sound) as server:
        with drive.hanging():
            assert attempt(server, "a") == expected
            drive.garbles = drive.reads_held()
        wait_until(lambda: server.store()["repairs"] > 0, "a repair")
        wait_until(lambda: server.call("/status")["ready"], "compute")
        assert attempt(server, "a") == expected
