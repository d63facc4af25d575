"""What the chaos run does to a model's storage: flipped bits in its file and in RAM, and hangs."""

import random
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.e2e.support import Server, wait_until
from tests.proof.damage import experts_of, flip_in_file, weights_of
from tests.proof.drive import Drive, mounted
from tests.proof.load import Load

READ_TIMEOUT_S = 2


@dataclass
class Copies:
    """A model to serve and its mirror, and the files that lie under them."""

    folders: list[Path] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    drives: list[Drive] = field(default_factory=list)

    def flags(self) -> list[str]:
        return [f"--mirror={self.folders[1]}", f"--read-timeout={READ_TIMEOUT_S}"]


@contextmanager
def two_copies(model: Path, scratch: Path) -> Iterator[Copies]:
    copies = Copies()
    with ExitStack() as mounts:
        for name in ("original", "mirror"):
            folder = shutil.copytree(model, scratch / name)
            copies.files.append(folder / "model.safetensors")
            try:
                point = scratch / f"{name}-drive"
                copies.drives.append(mounts.enter_context(mounted(folder, point)))
                folder = point
            except OSError as error:
                print(f"the {name} will not hang, which needs root: {error}", file=sys.stderr)
            copies.folders.append(folder)
        yield copies


@dataclass
class Mishaps:
    server: Server
    load: Load
    draw: random.Random
    copies: Copies

    def moves(self, may_restart_compute: bool) -> dict[str, Callable[[], None]]:
        moves = {"files with flipped bits": self.flip_in_file}
        if may_restart_compute:
            moves["segments with flipped bits"] = self.flip_in_segment
        if self.copies.drives:
            moves["hangs"] = self.hang
        return moves

    def wait_until_well(self) -> None:
        wait_until(lambda: self.server.call("/status")["ready"], "the fault to end")
        self.load.wait_for_tokens(self.load.tokens_read())

    def flip_in_file(self) -> None:
        """In every expert of one copy or both, for a while."""
        store = self.server.store
        files = self.draw.sample(self.copies.files, self.draw.randint(1, 2))
        offsets = [self.draw.choice(at) for at in experts_of(files[0])]
        assert store()["checksums_known"] == store()["checksums_total"]
        with self.load.storage_failing.open():
            for file in files:
                flip_in_file(file, offsets)
            time.sleep(self.draw.random() / 4)
            for file in files:
                flip_in_file(file, offsets)
            self.wait_until_well()

    def flip_in_segment(self) -> None:
        """An expert may be evicted before it is scrubbed, so a dense weight is hit too."""
        compute = self.server.pid("compute")
        with self.load.weights_damaged.open():
            with weights_of(self.server) as weights:
                weights.flip(weights.arena_start + self.draw.randrange(weights.arena_bytes))
                weights.flip(self.draw.choice(weights.dense_offsets) + self.draw.randrange(4))
            wait_until(lambda: self.server.pid("compute") not in (None, compute), "the repair")
            self.wait_until_well()

    def hang(self) -> None:
        """Until the loader has given up on one drive or both, if it reads from them."""
        with self.load.storage_failing.open():
            with ExitStack() as hangs:
                for drive in self.draw.sample(self.copies.drives, self.draw.randint(1, 2)):
                    hangs.enter_context(drive.hanging())
                time.sleep(READ_TIMEOUT_S + self.draw.random())
            self.wait_until_well()
