"""A coordinator and its workers, each on a host of its own."""

import os
import signal
import subprocess
from contextlib import ExitStack

import pytest

from tests.e2e.scaling import (
    answer,
    in_mid_stream,
    undisturbed_stream,
    wait_for_reason,
    wait_for_work,
    workers_of,
    write_key,
)
from tests.e2e.support import serve, wait_until
from tests.system.machine import network_of, require
from tests.system.network import network

TOKENS = 1000


@pytest.fixture
def hosts():
    require("ip", "nsenter")
    if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "true"]).returncode != 0:
        pytest.skip("network namespaces need root")
    with network(3) as members:
        yield members


def test_one_machines_bits_through_a_kill_a_partition_and_a_rejoin(hosts, model, tmp_path):
    with serve(model, "--context", "2048") as server:
        expected, stream = answer(server), undisturbed_stream(server, TOKENS)
    key = write_key(tmp_path / "key")
    with ExitStack() as stack:

        def start_worker(host, share, key=key):
            flags = ["--host", host.address, "--share", share, "--worker-key", key, "--threads=1"]
            return stack.enter_context(serve(model, *flags, verb="worker", within=host.within))

        workers = [start_worker(hosts[1], "1/2"), start_worker(hosts[2], "2/2")]
        workers.append(start_worker(hosts[2], "1/1", write_key(tmp_path / "other")))
        listed = [f"{hosts[i].address}:{w.port}" for i, w in zip((1, 2, 2), workers, strict=True)]
        flags = ["--workers", ",".join(listed), "--worker-key", key, "--expert-cache", "min"]
        server = stack.enter_context(
            serve(model, *flags, "--context=2048", "--threads=1", within=hosts[0].within)
        )
        stack.enter_context(network_of(server.process.pid))

        def kill():
            command = ["pgrep", "--parent", str(workers[0].process.pid), "--exact", "larder-worker"]
            os.kill(int(subprocess.check_output(command)), signal.SIGKILL)

        for index, harm in enumerate([kill, lambda: hosts[2].plug(False)]):
            wait_for_work(server, index, expected)
            got = []
            with in_mid_stream(server, got, TOKENS):
                harm()
            assert got == stream
        wait_for_reason(server, 1, "does not answer")
        assert workers_of(server)[1]["fallbacks"] > 0
        hosts[2].plug(True)
        wait_until(lambda: workers_of(server)[1]["state"] == "on", "the worker to rejoin")
        rejoined = workers_of(server)[1]
        assert rejoined["experts_resident"] == rejoined["experts"]
        for index in (0, 1):
            wait_for_work(server, index, expected)
        wait_for_reason(server, 2, "worker-key")
        assert workers_of(server)[2]["picks"] == 0
