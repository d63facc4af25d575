"""Hosts that lack something: Larder works there, or fails at once with the remedy."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.compare.engines import memory_cap
from tests.e2e.continuity import replace
from tests.e2e.scaling import answer
from tests.e2e.support import BIN, LARDER, PATIENCE_S, private_instance, serve

# A seccomp filter under which io_uring_setup, call 425 on every architecture, gives EPERM.
WITHOUT_IO_URING = """
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 425), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
assert ctypes.CDLL(None).prctl(22, ctypes.c_ulong(2), program) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture(scope="module", autouse=True)
def root():
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("changing the host needs root, and mount namespaces")


@pytest.fixture(scope="module")
def expected(model):
    with serve(model) as server:
        return answer(server)


def mounted(options, place, then="true"):
    script = f'mount -t tmpfs -o {options} tmpfs "$0"; {then}; exec "$@"'
    return ["unshare", "--mount", "sh", "-ec", script, str(place)]


def full(place):
    return mounted("size=64k", place, 'head -c 65536 /dev/zero >"$0/filler"')


def refusal(within, *arguments):
    result = subprocess.run(
        [*within, LARDER, *arguments], capture_output=True, text=True, timeout=PATIENCE_S
    )
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    return result.stderr


def refusal_to_serve(within, model, *flags):
    return refusal(within, "serve", model, "--port=0", "--instance", private_instance(), *flags)


def test_a_model_that_may_no_longer_be_opened_goes_on_being_served(model, expected, tmp_path):
    file = shutil.copytree(model, tmp_path / "model") / "model.safetensors"
    without_override = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    with serve(file.parent, "--expert-cache", "min", within=without_override) as server:
        file.chmod(0)
        assert answer(server) == expected
        replace(server, "loader")
        assert answer(server) == expected


def test_a_full_state_folder_costs_only_the_saving(model, expected, tmp_path, capfd):
    with serve(model, "--state-dir", tmp_path, within=full(tmp_path)) as server:
        assert answer(server) == answer(server) == expected
    assert server.process.returncode == 0
    assert "No space left on device" in capfd.readouterr().err


def test_a_full_disk_stops_what_would_write_to_it(model, tmp_path):
    within = full(tmp_path)
    assert "room for" in refusal(within, "convert", model, tmp_path / "m.gguf")
    assert "lower --size" in refusal(within, "mirror", model, "--to", tmp_path / "part")
    assert "--folder" in refusal(within, "bench", "--folder", tmp_path)
    assert "XDG_RUNTIME_DIR" in refusal_to_serve(
        [*within, "env", f"XDG_RUNTIME_DIR={tmp_path}"], model
    )


def test_a_read_only_state_folder_is_refused(model, tmp_path):
    message = refusal_to_serve(mounted("ro", tmp_path), model, "--state-dir", tmp_path)
    assert f"state-dir: cannot write in {tmp_path}: Read-only file system" in message


def test_a_small_dev_shm_does_not_matter(model, expected):
    with serve(model, "--context", "65536", within=mounted("size=64m", "/dev/shm")) as server:
        assert server.call("/status")["conversations"]["pages_total"] * 16 >= 65536
        assert server.store()["memory_bytes"] > 256 << 20
        assert answer(server) == expected


def test_without_io_uring_threads_read(model, expected):
    within = [sys.executable, "-c", WITHOUT_IO_URING]
    with serve(model, within=within) as server:
        assert server.store()["io"] == "threads"
        assert answer(server) == expected
    assert "--io auto" in refusal_to_serve(within, model, "--io", "io_uring")
    found = subprocess.run([*within, LARDER, "doctor", model], capture_output=True, text=True)
    assert "warning  io_uring" in found.stdout


def test_an_unprivileged_user_needs_nothing(model, expected):
    within = ["prlimit", "--memlock=65536", "--nofile=1024", "env", "-u", "XDG_RUNTIME_DIR"]
    within += ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        shutil.copytree(model, folder / "model")
        for program in BIN.glob("larder*"):
            shutil.copy(program, folder)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        with serve(folder / "model", program=folder / "larder", within=within) as server:
            assert answer(server) == expected


def test_a_tight_cgroup_is_kept_to_or_refused(model, expected):
    def within(cgroup):
        return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', f"{cgroup}/cgroup.procs"]

    try:
        with memory_cap(100 << 20, "too tight") as cgroup:
            assert "needs --memory" in refusal_to_serve(within(cgroup), model)
            assert "cgroup has" in refusal_to_serve(within(cgroup), model, "--memory", "1G")
    except OSError as error:
        pytest.skip(f"no memory cgroup can be made: {error}")
    with memory_cap(416 << 20, "tight") as cgroup, serve(model, within=within(cgroup)) as server:
        assert server.store()["memory_bytes"] <= 416 << 20
        assert answer(server) == expected
