"""The Containerfile, built by buildah over a base from debootstrap. It needs a Debian mirror."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.e2e.support import ROOT, larder
from tests.system.debian import debian_base
from tests.system.machine import require

ASK = ("-p", "Hello", "-n", "16", "--seed", "1", "--memory", "1G")
# The one that needs no OCI runtime; crun does not run under a mix of cgroup v1 and v2.
ISOLATION = "--isolation=chroot"


def test_the_image_answers(model: Path, tmp_path: Path) -> None:
    require("buildah", "ccache")
    store = tmp_path / "store"

    def buildah(*arguments: str | Path) -> str:
        options = [f"--root={store}/images", f"--runroot={store}/run", "--storage-driver=vfs"]
        return subprocess.check_output(["buildah", *options, *arguments], text=True).strip()

    base = debian_base("bookworm")
    try:
        container = buildah("from", "scratch")
        buildah("add", container, base, "/")
        buildah("commit", "--rm", container, "base")

        ccache = subprocess.check_output(["ccache", "--get-config=cache_dir"], text=True).strip()
        buildah(
            *("build", "--tag=larder", "--pull-never", ISOLATION),
            f"--volume={ccache}:/root/.cache/ccache",
            "--build-arg=BASE=localhost/base",
            f"--build-arg=LARDER_CMAKE_OPTIONS={os.environ.get('LARDER_CMAKE_OPTIONS', '')}",
            ROOT,
        )
        entry = json.loads(buildah("inspect", "larder"))["OCIv1"]["config"]["Entrypoint"]
        container = buildah("from", "--pull-never", "larder")
        buildah("copy", "--chown=larder", container, model, "/model")
        run = ("run", ISOLATION, container, "--")
        assert buildah(*run, "id", "--user", "--name") == "larder"
        answer = buildah(*run, *entry, "run", "/model", *ASK)
    finally:
        shutil.rmtree(store)
    assert answer
    assert answer == larder("run", model, *ASK).stdout.strip()
