"""Minimal systems of Debian's releases, from debootstrap. Making one needs a Debian mirror."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.system.machine import ENVIRONMENT, Machine, require


def debian_base(release: str) -> Path:
    """Made once, and kept in the user's cache folder."""
    if os.geteuid() != 0:
        pytest.skip("debootstrap needs root")
    require("debootstrap")
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "larder" / release
    if not base.exists():
        partial = base.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        debootstrap = ["debootstrap", "--variant=minbase", release, str(partial)]
        subprocess.run(["unshare", "--mount", *debootstrap], check=True)
        partial.rename(base)
    return base


@contextmanager
def fresh_debian(release: str, folder: Path) -> Iterator[Machine]:
    """It shares only this machine's network, and runs no systemd."""
    folder.mkdir()
    unshare = ["unshare", "--mount", "--ipc", "--pid", "--kill-child"]
    enter = [str(Path(__file__).with_name("enter")), str(debian_base(release)), str(folder)]
    command = ["setpriv", "--pdeathsig=KILL", *unshare, *enter]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            assert process.stdout.readline() == "ready\n"
            yield Machine(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()))
        finally:
            process.kill()
