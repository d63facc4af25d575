"""What the kernel knows of one instance: its processes, their descriptors and its segments."""

import os
import re
import select
import signal
from contextlib import suppress
from pathlib import Path

from tests.e2e.support import PATIENCE_S

SERVICES = ("loader", "compute", "gateway")


def processes(instance: str) -> dict[int, str]:
    """Pid -> program, for each live process with the instance's name among its arguments."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            arguments = re.split(rb"[\0=]", Path(f"/proc/{pid}/cmdline").read_bytes())
            if instance.encode() in arguments:
                found[int(pid)] = Path(os.readlink(f"/proc/{pid}/exe")).name
    return found


def pids_of(instance: str, service: str) -> list[int]:
    return [pid for pid, name in processes(instance).items() if name == f"larder-{service}"]


def kill(instance: str, pid: int) -> bool:
    """Sends SIGKILL and waits for the death. False if the process had already gone."""
    try:
        handle = os.pidfd_open(pid)
    except OSError:
        return False
    try:
        if pid not in processes(instance):
            return False
        signal.pidfd_send_signal(handle, signal.SIGKILL)
        assert select.select([handle], [], [], PATIENCE_S)[0], f"{pid} does not die"
        return True
    except ProcessLookupError:
        return False
    finally:
        os.close(handle)


def descriptors(pid: int) -> list[str]:
    targets = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(os.readlink(link))
    return sorted(targets)


def private_bytes(pid: int) -> int:
    """Its heap and stacks, and none of the segments."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith("RssAnon:"))


def mapped_segments(pid: int) -> dict[int, int]:
    """Id -> key."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    return {int(id_): int(key, 16) for id_, key in re.findall(r" (\d+) +/SYSV(\w{8})", maps)}


def segment_table() -> dict[int, list[str]]:
    """The kernel's, by id. Column 0 has the key, 3 the size, and 14 the memory that is taken."""
    rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines()[1:])
    return {int(row[1]): row for row in rows}


def remaining_segments(known: dict[int, int]) -> list[int]:
    """The ids of those that exist with one of the known keys or ids."""
    rows = segment_table().items()
    return [id_ for id_, row in rows if int(row[0]) in known.values() or id_ in known]
