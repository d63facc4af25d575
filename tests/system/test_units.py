"""The installed units: as systemd's analyser sees them, and under a real systemd."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e import upgrading
from tests.e2e.support import Server, serve, wait_until
from tests.system.machine import require
from tests.system.service import SERVICES, Service

# The reference kernels are slow enough for a stream to outlast a test without growing long.
SETTINGS = "isa: reference\nthreads: 1\n"


def test_each_service_is_rated_2_5_or_less(prefix):
    require("systemd-analyze")
    files = [f for f in (prefix / "lib/systemd/system").glob("*.service") if not f.is_symlink()]
    assert len(files) == 12
    for file in files:
        command = ["systemd-analyze", "security", "--offline=true", "--threshold=25", file]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        assert "Overall exposure level" in result.stdout


@pytest.fixture
def installed(build, machine):
    """As by `sudo cmake --install build`."""
    command = ["cmake", "--install", build, "--prefix", "/usr/local"]
    subprocess.check_output(command, env=os.environ | {"DESTDIR": str(machine.path("/"))})
    return machine


def test_the_units_are_valid(installed):
    for name in ("gateway", "models", "worker"):
        drop_ins = installed.path(f"/etc/systemd/system/larder-{name}@.socket.d")
        drop_ins.mkdir(parents=True)
        (drop_ins / "listen.conf").write_text("[Socket]\nListenStream=127.0.0.1:8081\n")
    files = installed.run("find /usr/local/lib/systemd -name 'larder*' -type f").split()
    assert len(files) == 25
    assert installed.run(f"systemd-analyze verify --recursive-errors=no {' '.join(files)}") == ""


def test_every_service_can_be_replaced_in_the_middle_of_an_answer(installed, model, undisturbed):
    machine, service = installed, Service()
    with machine.path("/etc/larder/default.yaml").open("a") as settings:
        settings.write(SETTINGS + "state-dir: /var/lib/larder/state/default\n")
    for name in SERVICES:
        drop_ins = machine.path(f"/etc/systemd/system/larder-{name}.service.d")
        drop_ins.mkdir(parents=True)
        (drop_ins / "watchdog.conf").write_text("[Service]\nWatchdogSec=4\n")
    assert machine.run("larder-setup --memory 1G /srv/tiny").endswith("http://127.0.0.1:8080")
    assert machine.run("systemctl is-enabled larder.target") == "enabled"
    service.wait_until_ready()
    for pid in service.pids().values():
        assert machine.run(f"stat --format=%U /proc/{pid}") == "larder"
    assert "ready" in machine.run("larder status")

    def replace(name, command):
        before = service.pids()
        machine.run(command)
        service.wait_for_another(name, before[name])
        service.wait_until_ready()
        after = service.pids()
        assert after == before | {name: after[name]}, f"`{command}` restarted another service"
        assert machine.show(f"larder-{name}", "MainPID") == str(after[name])
        assert machine.segments() == segments
        assert service.bytes_read() == bytes_read

    kill = "systemctl kill --kill-who=main --signal"
    with service.stream() as stream:
        service.wait_until_all_is_cached()
        segments, bytes_read = machine.segments(), service.bytes_read()
        assert len(segments) == 3
        for name, command in [
            ("compute", "systemctl reload larder-compute"),
            ("compute", "larder swap"),
            ("gateway", "systemctl reload larder-gateway"),
            ("loader", "systemctl reload larder-loader"),
            ("loader", f"{kill}=KILL larder-loader"),
            ("loader", "systemctl restart larder-loader"),
            ("compute", f"{kill}=STOP larder-compute"),
            ("compute", f"{kill}=KILL larder-compute"),
            ("compute", "systemctl restart larder-compute"),
        ]:
            replace(name, command)
            stream.goes_on()
    replace("gateway", f"{kill}=KILL larder-gateway")
    replace("gateway", "systemctl restart larder-gateway")
    assert stream.tokens == undisturbed(len(stream.tokens))

    log = machine.run("journalctl --sync; journalctl --unit='larder*'")
    assert log.count("Watchdog timeout") == 1
    assert log.count("Scheduled restart job") == 4, "a swap counted as a death"
    io = service.call("/status")["store"]["io"]
    with serve(model, "--memory", "1G") as unconfined:
        assert io == unconfined.store()["io"], "the sandbox costs the loader its best way to read"

    # With no gateway at all, the socket takes the connection, and starts one.
    machine.run("systemctl stop larder-gateway")
    service.wait_until_ready()
    assert service.answer(16) == undisturbed(16)
    assert service.bytes_read() == bytes_read

    machine.run("systemctl stop larder.target")
    wait_until(lambda: not machine.path("/run/larder/default").exists(), "the folder to go")
    assert machine.segments() == set()
    assert machine.run("systemctl list-units --failed --no-legend 'larder*'") == ""
    assert list(machine.path("/var/lib/larder/state/default/conversations").glob("*.page"))


def test_sixteen_streams_go_on_through_an_upgrade_and_a_roll_back(installed, model):
    machine, service = installed, Service()
    upgrading.install_successor(machine.path("/srv/other"))
    upgrading.install_successor(machine.path("/srv/same"), other_numerics=False)
    with machine.path("/etc/larder/default.yaml").open("a") as settings:
        settings.write(SETTINGS + f"parallel: {upgrading.STREAMS}\n")
    machine.run("chmod -R a+rX /srv; larder-setup --memory 1G /srv/tiny")
    service.wait_until_ready()
    answers = upgrading.upgrade_and_roll_back(
        Server(None, "default", service.port),
        lambda folder: machine.run(
            f"larder upgrade --from {folder}" if folder else "larder-upgrade"
        ),
        lambda pid: machine.run(f"readlink /proc/{pid}/exe"),
        "/srv",
    )
    for name, pid in service.pids().items():
        assert machine.show(f"larder-{name}", "MainPID") == str(pid)
        assert machine.show(f"larder-{name}", "NRestarts") == "0"
    with serve(model, *upgrading.FLAGS) as calm:
        upgrading.check_answers(calm, answers)


def test_a_reload_applies_the_edited_settings_and_keys(installed):
    machine, service = installed, Service(key="old")
    with machine.path("/etc/larder/default.yaml").open("a") as settings:
        settings.write(SETTINGS)
    machine.run("umask 077; echo LARDER_API_KEY=old >/etc/larder/default.env")
    machine.run("larder-setup --memory 1G /srv/tiny")
    service.wait_until_ready()
    with service.stream() as stream:
        service.wait_until_all_is_cached()
        bytes_read = service.bytes_read()
        machine.run("echo LARDER_API_KEY=new >/etc/larder/default.env")
        machine.run("printf 'parallel: 2\\ndense-type: q8_0\\n' >>/etc/larder/default.yaml")
        machine.run("systemctl reload larder.target")
        wait_until(lambda: service.send("/status").getresponse().status == 401, "the new key")
        service.key = "new"
        wait_until(lambda: machine.run("systemctl list-jobs --no-legend") == "", "the reload")
        for command in ("true", "larder upgrade"):
            machine.run(command)
            assert service.call("/status")["services"]["compute"]["parallel"] == 2
            stream.goes_on()
    assert service.bytes_read() == bytes_read


def test_instances_are_set_up_side_by_side(installed, undisturbed):
    machine, first, second = installed, Service(), Service(8081, "secret")
    machine.run("cp -a /srv/tiny /tmp/tiny")
    assert "cannot read /tmp/tiny" in machine.run("larder-setup /tmp/tiny", 1)
    assert "is too small" in machine.run("larder-setup --memory 1M /srv/tiny", 1)
    machine.run("larder-setup --memory 1G /srv/tiny")
    setup = "larder-setup --instance b --memory 1G /srv/tiny"
    assert "an address of its own" in machine.run(setup, 2)
    assert "key" in machine.run(f"{setup} --listen 0.0.0.0:8081", 1)
    machine.run("umask 077; echo LARDER_API_KEY=secret >/etc/larder/b.env")
    machine.run(setup)
    assert "masked" in machine.run("systemctl start larder@default.target", 1)

    for service in (first, second):
        service.wait_until_ready()
        assert service.answer(16) == undisturbed(16)
    assert len(machine.segments()) == 6
    assert machine.show("larder-compute@b", "ControlGroup").endswith(
        "/larder.slice/larder-b.slice/larder-compute@b.service"
    )
    pids, others = first.pids(), second.pids()
    machine.run("systemctl reload larder-compute@b")
    second.wait_for_another("compute", others["compute"])

    segments = machine.segments()
    machine.run("systemctl restart larder@b.target")
    second.wait_until_ready()
    assert len(machine.segments() - segments) == 3
    machine.run("systemctl stop larder@b.target")
    wait_until(lambda: len(machine.segments()) == 3, "the segments to go")
    assert first.pids() == pids
    assert first.answer(16) == undisturbed(16)


def test_a_worker_serves_another_instance_and_outlasts_an_upgrade(installed, undisturbed):
    machine, service = installed, Service()
    setup = "larder-setup --instance w --share 1/2 --listen 0.0.0.0:7700 --memory 1G /srv/tiny"
    assert machine.run(setup).endswith("\n0.0.0.0:7700")
    with machine.path("/etc/larder/default.yaml").open("a") as settings:
        settings.write("expert-cache: min\n")
    machine.run("larder-setup --workers 127.0.0.1:7700 --memory 1G /srv/tiny")
    service.wait_until_ready()
    expected, segments = undisturbed(16), machine.segments()

    def worker_helps():
        before = service.call("/status")["workers"][0]["picks"]
        assert service.answer(16) == expected
        return service.call("/status")["workers"][0]["picks"] > before

    for command in ("true", "systemctl kill --signal=KILL larder-worker@w", "larder-upgrade"):
        machine.run(command)
        service.wait_until_ready()
        wait_until(worker_helps, "the worker")
        assert machine.segments() == segments
    mirror = "larder mirror --config /etc/larder/default.yaml --to /srv/part --size 30%"
    assert "No heat" not in machine.run(mirror)
    machine.run("systemctl stop larder-worker@w.target")
    wait_until(lambda: len(machine.segments()) == 3, "the worker's segment to go")
    assert service.answer(16) == expected


def test_a_stop_lets_an_open_request_end(installed, undisturbed):
    machine, service = installed, Service()
    with machine.path("/etc/larder/default.yaml").open("a") as settings:
        settings.write(SETTINGS)
    machine.run("larder-setup --drain 100 --memory 1G /srv/tiny")
    service.wait_until_ready()
    compute = service.pids()["compute"]
    machine.run(f"kill -STOP {compute}")
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(service.answer, 64)
        wait_until(lambda: service.call("/status")["services"]["gateway"]["requests"], "it")
        machine.run("systemctl stop --no-block larder.target")
        wait_until(lambda: service.send("/health").getresponse().status == 503, "the check to fail")
        machine.run(f"kill -CONT {compute}")
        assert answer.result() == undisturbed(64)
    wait_until(lambda: machine.segments() == set(), "the segments to go")


def test_the_instance_keeps_its_model_until_the_target_restarts(installed, undisturbed):
    machine, service = installed, Service()
    with machine.path("/etc/larder/default.yaml").open("a") as settings:
        settings.write("expert-cache: min\n")
    machine.run("cp -a /srv/tiny /srv/spare; larder-setup --memory 1G /srv/tiny")
    service.wait_until_ready()
    machine.run("rm -r /srv/tiny; systemctl restart larder-loader larder-compute larder-gateway")
    service.wait_until_ready()
    assert service.answer(16) == undisturbed(16)

    machine.run("mv /srv/spare /srv/tiny; systemctl restart larder.target")
    service.wait_until_ready()
    machine.run("systemctl kill --kill-who=main --signal=KILL larder-cache")
    machine.run("systemctl restart larder-gateway")
    service.wait_until_ready()
    assert service.answer(16) == undisturbed(16)
    machine.run("echo >>/srv/tiny/tokenizer.json; systemctl restart larder-gateway || true")
    log = "journalctl --sync; journalctl --unit=larder-gateway"
    wait_until(lambda: "no longer the model" in machine.run(log), "the refusal")
