"""`larder doctor`."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.e2e.gpus import is_built_with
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
        assert server.instance not in str(doctor(tiny_model))
    kept = [each for each in doctor(tiny_model) if server.instance in each["text"]]
    assert [each["level"] for each in kept] == 3 * ["warning"]
    assert larder("doctor", tiny_model, "--strict").returncode == 1
    for each in kept:
        subprocess.run(each["remedy"], shell=True, check=True)
    assert server.instance not in str(doctor(tiny_model))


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


NVIDIA, AMD, INTEL, ASPEED = "0x10de", "0x1002", "0x8086", "0x1a03"
VGA, CONTROLLER_3D, AUDIO, ACCELERATOR = "0x030000", "0x030200", "0x040300", "0x120000"


@pytest.fixture
def gpus_among(tiny_model, tmp_path):
    """What doctor says of GPUs, on a PCI bus of the given (address, vendor, class, driver)."""
    within = ["unshare", "--map-root-user", "--mount"]
    if Path("/proc/driver/nvidia").exists():
        pytest.skip("a real GPU would be found too")
    if not Path("/sys/bus/pci/devices").exists() or subprocess.run([*within, "true"]).returncode:
        pytest.skip("it needs a PCI bus and a mount namespace")

    def run(devices, *arguments):
        bus = Path(tempfile.mkdtemp(dir=tmp_path))
        for address, vendor, kind, driver in devices:
            (bus / address).mkdir()
            (bus / address / "vendor").write_text(vendor + "\n")
            (bus / address / "class").write_text(kind + "\n")
            if driver:
                (bus / address / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")
        script = 'mount --bind "$0" /sys/bus/pci/devices; exec "$@"'
        command = [*within, "sh", "-ec", script, bus, LARDER, "doctor", tiny_model, "--json"]
        found = findings(subprocess.run([*command, *arguments], capture_output=True, text=True))
        return [each for each in found if each["topic"] == "GPU"]

    return run


def test_an_nvidia_gpu_that_cannot_be_used_has_its_cause_and_remedy(gpus_among):
    has_cuda = is_built_with("CUDA")
    found = gpus_among(
        [
            ("0000:01:00.0", NVIDIA, VGA, None),
            ("0000:01:00.1", NVIDIA, AUDIO, "snd_hda_intel"),
            ("0000:02:00.0", NVIDIA, VGA, "nouveau"),
            ("0000:03:00.0", NVIDIA, CONTROLLER_3D, "nvidia"),
            ("0000:04:00.0", AMD, VGA, "amdgpu"),
        ]
    )
    assert [each["level"] for each in found] == 4 * ["warning"]
    bare, held, other, driven = found
    assert ("without Vulkan" in other["text"]) != is_built_with("VULKAN")
    assert "0000:01:00.0 has no driver" in bare["text"]
    assert "0000:02:00.0 is held by the driver nouveau" in held["text"]
    assert ("without the CUDA Toolkit" in driven["text"]) != has_cuda
    assert ("LARDER_CUDA=ON" in driven["remedy"]) != has_cuda


def test_another_makers_gpu_warns_until_gpus_are_turned_off(gpus_among):
    devices = [
        ("0000:00:02.0", INTEL, VGA, "i915"),
        ("0000:03:00.0", INTEL, VGA, "xe"),
        ("0000:05:00.0", AMD, ACCELERATOR, "amdgpu"),
    ]
    found = gpus_among(devices)
    assert [(each["level"], each["text"].split(" is not used")[0]) for each in found] == [
        ("ok", "Intel's at 0000:00:02.0"),
        ("warning", "Intel's at 0000:03:00.0"),
        ("warning", "AMD's at 0000:05:00.0"),
    ]
    flags = found[-1]["remedy"].split(": ")[-1].split()
    assert [each["level"] for each in gpus_among(devices, *flags)] == ["ok"]


def test_a_console_and_a_neural_unit_are_no_gpus(gpus_among):
    devices = [("0000:02:00.0", ASPEED, VGA, "ast"), ("0000:00:0b.0", INTEL, ACCELERATOR, None)]
    assert [each["text"] for each in gpus_among(devices)] == ["none"]
