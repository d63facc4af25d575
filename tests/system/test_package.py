"""The Debian package's life, on a machine that cannot see the checkout."""

import gzip
import re
import shutil
import subprocess

import pytest

from tests.e2e.mock_hub import REPO, running_hub
from tests.e2e.support import ROOT, larder, wait_until
from tests.system.machine import require
from tests.system.service import Service

MAKE_BROKEN = """
cd /root; dpkg-deb --raw-extract larder.deb next; rm next/DEBIAN/md5sums
sed -i 's/^Version: .*/&+broken/' next/DEBIAN/control
cp /usr/bin/false next/usr/bin/larder-gateway
dpkg-deb --build -Znone next broken.deb
"""
MAKE_NEWER = """
cd /root; dpkg-deb --raw-extract larder.deb newer
sed -i 's/^Version: .*/&+newer/' newer/DEBIAN/control
dpkg-deb --build -Znone newer newer.deb
"""


@pytest.fixture(scope="module")
def package(build, tmp_path_factory):
    require("dpkg", "dpkg-shlibdeps", "file", "patchelf")
    folder = tmp_path_factory.mktemp("package")
    subprocess.run(["cpack", "--config", build / "CPackConfig.cmake"], cwd=folder, check=True)
    [file] = folder.glob("larder_*.deb")
    return file


def test_the_package_names_its_libraries(package):
    depends = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    assert "libprotobuf-lite" in depends
    for library in ("libcurl4", "libhwloc15", "libonig5", "libsystemd0", "liburing2", "libzmq5"):
        assert library in depends
    assert "ca-certificates" in depends and "-dev" not in depends


def test_the_package_carries_the_libraries_that_releases_rename(package):
    depends = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    listing = subprocess.check_output(["dpkg-deb", "--contents", package], text=True)
    for library in ("libfmt", "libspdlog", "libutf8proc", "libyaml-cpp"):
        assert library not in depends
        assert f"/usr/lib/larder/{library}.so." in listing
        assert f"/usr/share/doc/larder/licences/{library}" in listing


def test_the_package_has_the_man_page(package):
    listing = subprocess.check_output(["dpkg-deb", "--contents", package], text=True)
    assert re.search(r"^-rw-r--r-- .* \./usr/share/man/man1/larder\.1\.gz$", listing, re.MULTILINE)


def test_the_man_page_has_all_of_the_help(prefix):
    require("groff")
    shown = subprocess.run(
        ["groff", "-man", "-Tascii", "-ww", "-P-cbou", "-rLL=1000n"],
        input=gzip.decompress((prefix / "share/man/man1/larder.1.gz").read_bytes()),
        capture_output=True,
        check=True,
    )
    assert shown.stderr == b""
    page = " ".join(shown.stdout.decode().replace("`", "").split())
    overview = larder("--help").stdout
    verbs = re.findall(r"^  ([a-z-]+)  ", overview, re.MULTILINE)
    assert "replay" in verbs
    for text in [overview, *(larder(verb, "--help").stdout for verb in verbs)]:
        for line in text.removeprefix("Usage:").replace("`", "").splitlines():
            assert " ".join(line.split()) in page


def test_install_upgrade_and_purge(machine, package, model, undisturbed):
    service = Service(key="secret")
    assert not machine.path(f"{ROOT}/CMakeLists.txt").exists()
    shutil.copy(package, machine.path("/root/larder.deb"))
    machine.run(MAKE_NEWER + MAKE_BROKEN)

    assert "larder-setup MODEL" in machine.run("dpkg --install /root/larder.deb")
    machine.run("printf 'isa: reference\\nthreads: 1\\n' >>/etc/larder/default.yaml")
    machine.run("umask 077; echo LARDER_API_KEY=secret >/etc/larder/default.env")
    with running_hub() as hub:
        hub.files = {file.name: file.read_bytes() for file in model.iterdir()}
        machine.run(f"umask 077; HF_ENDPOINT={hub.url} larder-setup --memory 1G {REPO}")
    settings = machine.path("/etc/larder/default.yaml").read_text()
    service.wait_until_ready()
    ask = "LARDER_API_KEY=secret larder run --url http://127.0.0.1:8080 -p Hello -n 8 --seed 1"
    assert "tok/s" in machine.run(ask)

    with service.stream() as stream:
        service.wait_until_all_is_cached()
        segments, bytes_read, old = machine.segments(), service.bytes_read(), service.pids()

        refusal = machine.run("dpkg --install /root/broken.deb")
        assert "cannot swap gateway" in refusal
        assert "systemctl restart larder.target" in refusal
        assert service.pids() == old
        stream.goes_on()

        assert "upgraded, with the cache warm" in machine.run("dpkg --install /root/newer.deb")
        assert not set(service.pids().values()) & set(old.values())
        stream.goes_on()

    service.wait_until_ready()
    for name, pid in service.pids().items():
        assert machine.run(f"readlink /proc/{pid}/exe") == f"/usr/bin/larder-{name}"
    assert stream.tokens == undisturbed(len(stream.tokens))
    assert service.answer(16) == undisturbed(16)
    assert (machine.segments(), service.bytes_read()) == (segments, bytes_read)
    assert machine.path("/etc/larder/default.yaml").read_text() == settings

    machine.run("dpkg --remove larder")
    assert machine.segments() == set()
    assert machine.run("systemctl list-units --state=active --no-legend 'larder*'") == ""
    assert machine.path("/etc/larder/default.yaml").read_text() == settings
    assert "are kept" in machine.run("dpkg --purge larder")
    assert machine.run("find /etc -name '*larder*'; ls /var/lib/larder") == "models"


def test_several_models_as_a_service(machine, package, model, undisturbed):
    first, second = Service(8081, "old"), Service(8081, "old", REPO)
    shutil.copy(package, machine.path("/root/larder.deb"))
    machine.run(MAKE_NEWER + "dpkg --install /root/larder.deb")
    machine.run("printf 'isa: reference\\nthreads: 1\\n' >>/etc/larder/default.yaml")
    machine.run("umask 077; echo LARDER_API_KEY=old >/etc/larder/default.env")
    machine.run("larder-setup --listen 127.0.0.1:8081 --memory 2G /srv/tiny")
    assert "exactly one model" in machine.run("larder-setup --all --share 1/2", 2)

    def listed():
        return [entry["id"] for entry in second.call("/v1/models")["data"]]

    # The address and the other settings stay.
    with running_hub() as hub:
        hub.files = {file.name: file.read_bytes() for file in model.iterdir()}
        setup = f"HF_ENDPOINT={hub.url} larder-setup /srv/tiny {REPO}"
        assert machine.run(setup).endswith("\nhttp://127.0.0.1:8081")
    assert listed() == ["tiny", REPO]
    assert machine.run("systemctl is-enabled larder{-models,}.target") == "enabled\ndisabled"
    assert second.answer(16) == undisturbed(16)

    with first.stream() as stream:
        first.wait_until_all_is_cached()
        bytes_read, old = first.bytes_read(), first.pids()
        for pid in old.values():
            assert "/larder-default.slice/larder-models.service" in machine.run(
                f"cat /proc/{pid}/cgroup"
            )
            assert machine.run(f"stat --format=%U /proc/{pid}") == "larder"
        machine.run("echo LARDER_API_KEY=new >/etc/larder/default.env")
        machine.run("echo 'parallel: 2' >>/etc/larder/default.yaml; systemctl reload larder-models")
        assert first.send("/status").getresponse().status == 401
        first.key = second.key = "new"
        assert first.call("/status")["services"]["compute"]["parallel"] == 2
        stream.goes_on()

        old = first.pids()
        assert "upgraded, with the cache warm" in machine.run("dpkg --install /root/newer.deb")
        assert not set(first.pids().values()) & set(old.values())
        stream.goes_on()
        assert first.bytes_read() == bytes_read
    assert stream.tokens == undisturbed(len(stream.tokens))

    # Neither death brings back the old key, or leaves a segment.
    machine.run(f"kill -KILL {first.pids()['gateway']}")
    assert second.answer(16) == undisturbed(16)
    machine.run("systemctl kill --kill-who=main --signal=KILL larder-models")
    wait_until(lambda: machine.segments() == set(), "the segments to go")
    assert second.answer(16) == undisturbed(16)

    assert "all that is downloaded" in machine.run("larder-setup --all")
    assert listed() == [REPO]
    machine.run("larder-setup /srv/tiny")
    first.wait_until_ready()
    assert (listed(), len(machine.segments())) == (["tiny"], 3)

    machine.run("larder-setup --drain 5")
    assert (listed(), len(machine.segments())) == (["tiny"], 3)
    assert second.answer(16) == undisturbed(16)
    machine.run("dpkg --purge larder")
    assert machine.segments() == set()
    assert machine.run("find /etc /run/larder -mindepth 1 -path '*larder*'") == ""
