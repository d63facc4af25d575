"""A CUDA toolkit that cannot be used never breaks the build. Fake nvccs play the toolkits."""

import os
import shutil
import subprocess

import pytest

from tests.e2e.support import ROOT

REFUSAL = "host_config.h:143:2: error: #error -- unsupported GNU version! gcc versions later than 9"
UNKNOWN = "nvcc fatal   : Unsupported gpu architecture 'compute_120'"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Larder's cuda.cmake and scripts, around a target that tells whether it has CUDA."""
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(ROOT / "scripts", folder / "scripts")
    with (folder / "scripts/common.sh").open("a") as file:
        file.write("install_packages() { :; }\n")
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\n"
        "project(larder LANGUAGES NONE)\n"
        f'include("{ROOT}/cmake/cuda.cmake")\n'
        "add_custom_target(programs COMMAND echo built with CUDA ${LARDER_HAS_CUDA})\n"
    )
    return folder


def nvcc_in(folder, release, complaint):
    """It gives its release, if it has one, and fails at all else. Returns the folder for PATH."""
    for name in ("bin", "nvvm/libdevice"):
        (folder / name).mkdir(parents=True)
    lines = ["#!/bin/sh", f'echo "{complaint}" >&2', "exit 1"]
    if release:
        banner = f"nvcc: NVIDIA (R) Cuda compiler driver\nrelease {release}, V{release}.1"
        lines.insert(1, f'[ "$1" = --version ] && exec echo "{banner}"')
    (folder / "bin/nvcc").write_text("\n".join(lines))
    (folder / "bin/nvcc").chmod(0o755)
    return folder / "bin"


def build(project, folder, toolkit, mode="AUTO"):
    environment = {
        "PATH": f"{toolkit}:{os.environ['PATH']}",
        "LARDER_BUILD": str(folder / "build"),
        "LARDER_CMAKE_OPTIONS": f"-DLARDER_CUDA={mode}",
    }
    return subprocess.run(
        [project / "scripts/build"], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("release", "complaint", "said"),
    [
        ("12.4", REFUSAL, [REFUSAL, "CUDAHOSTCXX="]),
        ("12.8", UNKNOWN, ["compute_120", "CMAKE_CUDA_ARCHITECTURES"]),
        ("11.8", "", ["CUDA 11.8", "12 or later"]),
        (None, "error while loading shared libraries", ["names no release"]),
    ],
    ids=["refuses_gcc", "unknown_architecture", "too_old", "broken"],
)
def test_it_builds_without_cuda_and_ends_by_saying_why(project, tmp_path, release, complaint, said):
    toolkit = nvcc_in(tmp_path / "toolkit", release, complaint)
    result = build(project, tmp_path, toolkit)
    assert result.returncode == 0, result.stderr
    last_words = result.stderr.split("built with CUDA OFF")[-1]
    assert "CMake Warning" not in last_words
    for words in ["without CUDA", str(toolkit), *said]:
        assert words in last_words


def test_on_insists_off_is_silent_and_a_bad_toolkit_is_not_remembered(project, tmp_path):
    first, second = (nvcc_in(tmp_path / release, release, "") for release in ("10.2", "11.8"))
    insisted = build(project, tmp_path, first, "ON")
    assert insisted.returncode != 0
    assert "CUDA 10.2" in " ".join(insisted.stderr.split())
    assert "CUDA 11.8" in build(project, tmp_path, second, "auto").stderr
    left_out = build(project, tmp_path, second, "OFF")
    assert left_out.returncode == 0
    assert "without CUDA" not in left_out.stderr
