"""Flips bits in a model's file, and in a running instance's weight segment."""

import ctypes
import json
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.e2e.support import Server
from tests.proof import inspection


def tensors_of(file: Path) -> dict[str, range]:
    """Where each one's bytes lie in a safetensors file."""
    with file.open("rb") as opened:
        (length,) = struct.unpack("<Q", opened.read(8))
        header = json.loads(opened.read(length))
    header.pop("__metadata__", None)
    return {
        name: range(*(8 + length + at for at in tensor["data_offsets"]))
        for name, tensor in header.items()
    }


def experts_of(file: Path) -> list[range]:
    return [at for name, at in tensors_of(file).items() if ".experts." in name]


def flip_in_file(file: Path, offsets: list[int]) -> None:
    with file.open("r+b", buffering=0) as opened:
        for offset in offsets:
            byte = os.pread(opened.fileno(), 1, offset)[0]
            os.pwrite(opened.fileno(), bytes([byte ^ 0x20]), offset)
        os.fsync(opened.fileno())


class Weights:
    """The weight segment, read by the table at its start."""

    def __init__(self, memory: memoryview) -> None:
        self.memory = memory
        table = struct.iter_unpack("<24sQQ", memory[72 : 72 + 64 * 40])
        sections = {name.rstrip(b"\0"): (start, size) for name, start, size in table}
        self.dense_start, _, _, _, self.arena_start, self.arena_bytes = struct.unpack_from(
            "<32x6Q", memory, sections[b"facts"][0]
        )
        start, size = sections[b"dense offsets"]
        self.dense_offsets = memory[start : start + size].cast("Q").tolist()

    def find(self, sought: bytes) -> int | None:
        """Among the weights that are in RAM as their file has them."""
        found = bytes(self.memory[self.dense_start : self.arena_start + self.arena_bytes]).find(
            sought
        )
        return self.dense_start + found if found >= 0 else None

    def flip(self, offset: int) -> None:
        self.memory[offset] ^= 0x20


@contextmanager
def attached(segment: int) -> Iterator[memoryview]:
    libc = ctypes.CDLL(None)
    libc.shmat.restype = ctypes.c_void_p
    size = int(inspection.segment_table()[segment][3])
    address = libc.shmat(segment, None, 0)
    try:
        yield memoryview((ctypes.c_ubyte * size).from_address(address)).cast("B")
    finally:
        libc.shmdt(ctypes.c_void_p(address))


def holds_weights(segment: int) -> bool:
    with attached(segment) as memory:
        return bytes(memory[:8]) == b"!WEIGHTS"


def weight_segment(server: Server) -> int:
    return next(filter(holds_weights, inspection.mapped_segments(server.process.pid)))


@contextmanager
def weights_of(server: Server) -> Iterator[Weights]:
    with attached(weight_segment(server)) as memory:
        yield Weights(memory)
