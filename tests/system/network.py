"""Hosts on one switch, each a network namespace of this machine. Nothing leads out of it."""

import secrets
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass


def ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


@dataclass
class Host:
    switch: str
    number: int

    @property
    def name(self) -> str:
        return f"{self.switch}-{self.number}"

    @property
    def address(self) -> str:
        return f"10.77.0.{self.number}"

    @property
    def within(self) -> list[str]:
        return ["nsenter", f"--net=/run/netns/{self.name}"]

    def plug(self, into: bool) -> None:
        """Unplugged, its packets are lost, and neither end sees its link go down."""
        ip(f"-n {self.switch} link set port{self.number} {'master switch' if into else 'nomaster'}")


@contextmanager
def network(hosts: int) -> Iterator[list[Host]]:
    switch = f"larder-{secrets.token_hex(3)}"
    members = [Host(switch, number + 1) for number in range(hosts)]
    with ExitStack() as stack:
        for name in [switch, *(host.name for host in members)]:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {switch} link add switch up type bridge")
        for host in members:
            ip(f"-n {switch} link add port{host.number} up type veth peer eth0 netns {host.name}")
            ip(f"-n {host.name} address add {host.address}/24 dev eth0")
            ip(f"-n {host.name} link set eth0 up")
            ip(f"-n {host.name} link set lo up")
            host.plug(True)
        yield members
