"""`larder doctor`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.e2e.mock_hub import REPO, hash_of
from tests.e2e.support import LARDER, larder, serve

TOPICS = {"kernels", "io_uring", "huge pages", "shared memory", "locked memory", "memory", "swap"}


def findings(result):
    found = json.loads(result.stdout)["findings"]
    assert result.returncode == any(each["level"] == "problem" for each in found), result.stderr
    assert all(each["level"] == "ok" or (each["cost"] and each["remedy"]) for each in found)
    return found


def doctor(*arguments):
    return findings(larder("doctor", "--json", *arguments))


def problems(found):
    return {each["topic"]: each for each in found if each["level"] == "problem"}


def test_a_sound_model_and_machine_have_no_problem(tiny_model):
    found = doctor(tiny_model)
    assert {each["topic"] for each in found} >= TOPICS | {"GPU", "segments", "model", "O_DIRECT"}
    assert not problems(found)
    assert problems(doctor(tiny_model, "--memory", "1M")).keys() == {"budget"}
    assert "memory" in problems(doctor(tiny_model, "--memory", "900T"))


def test_a_kept_cache_is_found_and_its_remedy_frees_it(tiny_model):
    with serve(tiny_model, "--keep-cache") as server:
        assert server.instance not in larder("doctor", tiny_model).stdout
    kept = [each for each in doctor(tiny_model) if server.instance in each["text"]]
    assert [each["level"] for each in kept] == ["warning", "warning"]
    assert larder("doctor", tiny_model, "--strict").returncode == 1
    for each in kept:
        subprocess.run(each["remedy"], shell=True, check=True)
    assert server.instance not in larder("doctor", tiny_model).stdout


def test_a_low_limit_on_shared_memory_is_found_and_its_remedy_lifts_it(tiny_model):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--ipc", "true"]).returncode != 0:
        pytest.skip("an IPC namespace needs root")

    def after(command):
        script = f'echo 1000000 >/proc/sys/kernel/shmmax; {command} >&2; exec "$@"'
        arguments = [LARDER, "doctor", tiny_model, "--json", "--memory", "1G"]
        command = ["unshare", "--ipc", "sh", "-ec", script, "sh", *arguments]
        return problems(findings(subprocess.run(command, capture_output=True, text=True)))

    assert not after(after("true")["shared memory"]["remedy"].removeprefix("sudo "))


def test_damage_is_found_and_its_remedy_mends_it(tiny_model, empty_hub, monkeypatch):
    empty_hub.files = {path.name: path.read_bytes() for path in tiny_model.iterdir()}
    monkeypatch.setenv("PATH", f"{LARDER.parent}:{os.environ['PATH']}")
    remedy = problems(doctor(REPO))["model"]["remedy"]
    snapshot = Path(subprocess.check_output(remedy, shell=True, text=True).strip())
    with (snapshot / "model.safetensors").open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"!")
    assert not problems(doctor(REPO))
    remedy = problems(doctor(REPO, "--verify"))["hashes"]["remedy"]
    subprocess.run(remedy, shell=True, check=True)
    hashes = [each for each in doctor(REPO, "--verify") if each["topic"] == "hashes"]
    assert [each["level"] for each in hashes] == ["ok"]


def test_a_local_download_and_its_mirror_are_verified(tiny_model, tmp_path):
    model, copy = (shutil.copytree(tiny_model, tmp_path / name) for name in ("model", "copy"))
    notes = model / ".cache/huggingface/download"
    notes.mkdir(parents=True)
    name = "model.safetensors"
    (notes / f"{name}.metadata").write_text(
        f"{'a' * 40}\n{hash_of(name, (model / name).read_bytes())}\n1.0\n"
    )
    assert not problems(doctor(model, "--mirror", copy, "--verify"))
    with (model / name).open("r+b") as file:
        file.seek(100_000)
        file.write(b"??")
    assert problems(doctor(model, "--mirror", copy, "--verify")).keys() == {"hashes", "mirror"}
    (model / "tokenizer.json").unlink()
    assert "tokenizer" in problems(doctor(model))["model"]["text"]
