"""The one package and the one archive, on each of Debian's releases with nothing else on it."""

import base64
import io
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
import soundfile

from tests.e2e.decoding import grain, saved
from tests.e2e.mock_hub import REPO, running_hub
from tests.e2e.support import GREEDY, ROOT, Json, Server, larder, serve
from tests.fixtures import write_oracle
from tests.fixtures.media import sound
from tests.fixtures.towers import write_tower
from tests.system.debian import fresh_debian
from tests.system.machine import Machine, finish

ASK = ("-p", "Hello", "-n", "16", "--seed", "1", "--memory", "1G")
APT = "DEBIAN_FRONTEND=noninteractive apt-get --yes --quiet --no-install-recommends"
Check = Callable[[Machine, str], None]


def made_by(script: str, build: Path) -> Path:
    environment = os.environ | {"LARDER_BUILD": str(build)}
    return Path(subprocess.check_output([ROOT / script], env=environment, text=True).strip())


@pytest.fixture(scope="module")
def package(build: Path) -> Path:
    return made_by("scripts/package", build)


@pytest.fixture(scope="module")
def archive(build: Path) -> Path:
    return made_by("scripts/bundle", build)


@pytest.fixture(scope="module")
def models(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("models")
    for name in ("text", "media"):
        (folder / name).mkdir()
    write_oracle("qwen3_moe", folder / "text")
    write_tower("inkling", folder / "media")  # which sees and hears
    return folder


@pytest.fixture(params=["bookworm", "trixie"])
def debian(request: pytest.FixtureRequest, models: Path, tmp_path: Path) -> Iterator[Machine]:
    with fresh_debian(request.param, tmp_path / "system") as machine:
        machine.run(f"grep -qx VERSION_CODENAME={request.param} /etc/os-release")
        shutil.copytree(models, machine.path("/srv"), dirs_exist_ok=True)
        machine.run("chmod -R a+rX /srv")
        yield machine


@contextmanager
def serve_in(machine: Machine, program: str, arguments: str) -> Iterator[Server]:
    command = f"{program} serve {arguments} --port 0 --memory 1G"
    process = machine.start(f"echo $$ >/run/serve.pid; exec {command} 2>/run/serve.log")
    try:
        assert process.stdout
        address = process.stdout.readline()
        assert address, machine.run("cat /run/serve.log")
        yield Server(process, "default", int(address.rpartition(":")[2]))
    finally:
        machine.run("kill $(cat /run/serve.pid)", None)
    finish(process)


def media_parts() -> Iterator[tuple[str, Json]]:
    """One for each codec of the confined decoder. The sound's rate makes it resample."""
    for form in ("png", "jpeg", "webp", "gif"):
        data = base64.b64encode(saved(grain((96, 64)), form)).decode()
        yield form, {"type": "image_url", "image_url": {"url": f"data:image/{form};base64,{data}"}}
    samples, rate = soundfile.read(io.BytesIO(sound(rate=22050)))
    for form in ("wav", "flac", "mp3", "ogg"):
        soundfile.write(file := io.BytesIO(), samples, rate, format=form)
        data = base64.b64encode(file.getvalue()).decode()
        yield form, {"type": "input_audio", "input_audio": {"data": data, "format": form}}


def answers_on_media(server: Server) -> Json:
    request = GREEDY | {"max_tokens": 4, "logprobs": True}
    return {
        form: server.call(
            "/v1/chat/completions", request | {"messages": [{"role": "user", "content": [part]}]}
        )["choices"]
        for form, part in media_parts()
    }


def page_of(server: Server) -> bytes:
    with server.open("/") as reply:
        assert reply.status == 200
        return reply.read()


@pytest.fixture(scope="module")
def check_answers(models: Path) -> Check:
    """Holds a program, given as a shell's word, to the bits that the build folder's gives."""
    text = larder("run", models / "text", *ASK).stdout.strip()
    assert text
    with serve(models / "media", "--memory", "1G") as server:
        media, page = answers_on_media(server), page_of(server)

    def check(machine: Machine, program: str) -> None:
        # Or a symbol that a library lacks would show only when it is called.
        run = f"LD_BIND_NOW=1 {program} run /srv/text {shlex.join(ASK)} >/run/answer"
        machine.run(run)
        assert machine.run("cat /run/answer") == text
        with serve_in(machine, program, "/srv/media") as server:
            assert answers_on_media(server) == media
            assert page_of(server) == page
        with running_hub() as hub:
            hub.files = {file.name: file.read_bytes() for file in (models / "text").iterdir()}
            machine.run(
                f"HF_ENDPOINT={hub.url} HF_HUB_OFFLINE=0 HF_HOME=/run/hub {program} pull {REPO}"
            )
            machine.run("diff -r -x expected.json /srv/text /run/hub/hub/*/snapshots/*")
        with serve_in(machine, program, "--models /srv/text,/srv/media") as server:
            for name in ("text", "media"):
                request = GREEDY | {"model": name, "prompt": "Hello", "max_tokens": 4}
                assert server.call("/v1/completions", request)["usage"]["completion_tokens"] == 4
        assert machine.segments() == set()

    return check


def test_the_package(debian: Machine, package: Path, check_answers: Check) -> None:
    shutil.copy(package, debian.path("/tmp/package.deb"))
    debian.run(f"{APT} update; {APT} install /tmp/package.deb")
    assert debian.run("dpkg --verify larder; id --user --name larder") == "larder"
    check_answers(debian, "larder")

    leftovers = "find /etc /usr /var/lib -name '*larder*' ! -path '/var/lib/dpkg/*'"
    debian.run(f"{APT} remove larder")
    assert debian.run(leftovers) == "/etc/larder"
    debian.run(f"{APT} purge larder")
    assert debian.run(leftovers) == ""


def test_the_archive(debian: Machine, archive: Path, check_answers: Check) -> None:
    shutil.copy(archive, debian.path("/tmp/archive.tar.gz"))
    debian.run("""
        test ! -e /etc/ssl
        mkdir '/opt/my programs'
        tar -C '/opt/my programs' -xzf /tmp/archive.tar.gz
        ln -s '/opt/my programs/larder/bin/larder' /usr/local/bin""")
    for program in ("'/opt/my programs/larder/bin/larder'", "larder"):
        check_answers(debian, program)

    # It believes the authorities that it carries, unless the system has some.
    srv, carried = debian.path("/srv"), "'/opt/my programs/larder/share/larder/authorities.pem'"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=a"
    subprocess.run(
        [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=srv, check=True
    )
    assert int(debian.run(f"grep -c 'BEGIN CERTIFICATE' {carried}")) > 100
    flags = "--tls-cert /srv/cert.pem --tls-key /srv/key.pem"
    with serve_in(debian, "larder", f"/srv/text {flags}") as server:
        ask = f"larder run --url https://127.0.0.1:{server.port} -p Hello -n 4 >/dev/null"
        assert "self-signed" in debian.run(ask, 1)
        assert "tok/s" in debian.run(f"cat /srv/cert.pem >>{carried}; {ask}")
        system = "/etc/ssl/certs/ca-certificates.crt"
        debian.run(f"mkdir -p /etc/ssl/certs; sed '/END CERTIFICATE/q' {carried} >{system}")
        assert "self-signed" in debian.run(ask, 1)
