"""A drive that can be made to hang or to give wrong bytes: a read-only FUSE mount of one folder.

It speaks the kernel's protocol (include/uapi/linux/fuse.h, version 7.31) itself, and needs root.
"""

import ctypes
import errno
import os
import select
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SOURCE = "moody-drive"
LOOKUP, FORGET, GETATTR, OPEN, READ, RELEASE, INIT = 1, 2, 3, 14, 15, 18, 26
OPENDIR, READDIR, RELEASEDIR, INTERRUPT, BATCH_FORGET = 27, 28, 29, 36, 42
ASYNC_READ, ASYNC_DIO = 1 << 0, 1 << 15
REQUEST_HEAD = struct.Struct("<IIQQ16x")
READ_ONLY, DETACH = 1, 2
VALID_S = 1


class Drive:
    def __init__(self, folder: Path, device: int) -> None:
        self.garbles = 0  # so many of the next reads come with a wrong bit in each sector
        self._nodes = [folder, folder, *sorted(folder.iterdir())]  # the root is number 1
        self._device = device
        self._held: list[tuple[int, int, bytes]] | None = None
        self._lock = threading.Lock()

    def reads_held(self) -> int:
        return len(self._held or [])

    @contextmanager
    def hanging(self) -> Iterator[None]:
        """The reads are answered when it ends."""
        self._held = []
        try:
            yield
        finally:
            with self._lock:
                held, self._held = self._held, None
                for request in held:
                    self._read(*request)

    def serve(self, stop: threading.Event) -> None:
        while not stop.is_set():
            if select.select([self._device], [], [], 0.05)[0]:
                with suppress(OSError):  # a request was taken back
                    request = os.read(self._device, 1 << 20)
                    _, opcode, unique, node = REQUEST_HEAD.unpack_from(request)
                    with self._lock:
                        self._answer(opcode, unique, node, request[REQUEST_HEAD.size :])

    def _reply(self, unique: int, body: bytes = b"", error: int = 0) -> None:
        with suppress(FileNotFoundError):
            os.write(self._device, struct.pack("<IiQ", 16 + len(body), -error, unique) + body)

    def _attributes(self, node: int) -> bytes:
        known = self._nodes[node].stat()
        sizes = (node, known.st_size, known.st_blocks)
        return struct.pack("<6Q10I", *sizes, 1, 1, 1, 0, 0, 0, known.st_mode, 1, 0, 0, 0, 4096, 0)

    def _read(self, unique: int, node: int, body: bytes) -> None:
        offset, size = struct.unpack_from("<8xQI", body)
        with self._nodes[node].open("rb") as file:
            data = bytearray(os.pread(file.fileno(), size, offset))
        if self.garbles > 0:
            self.garbles -= 1
            data[::512] = bytes(byte ^ 1 for byte in data[::512])
        self._reply(unique, bytes(data))

    def _list(self, first: int) -> bytes:
        entries = b""
        for node, path in list(enumerate(self._nodes))[max(first, 2) :]:
            name = os.fsencode(path.name)
            entries += struct.pack("<QQII", node, node + 1, len(name), 8) + name
            entries += bytes(-len(name) % 8)
        return entries

    def _answer(self, opcode: int, unique: int, node: int, body: bytes) -> None:
        if opcode == INIT:
            flags = ASYNC_READ | ASYNC_DIO
            self._reply(unique, struct.pack("<4I2H2I36x", 7, 31, 0, flags, 1024, 1024, 4096, 1))
        elif opcode == LOOKUP:
            path = self._nodes[1] / os.fsdecode(body.rstrip(b"\0"))
            if path not in self._nodes:
                return self._reply(unique, error=errno.ENOENT)
            found = self._nodes.index(path)
            entry = struct.pack("<4Q8x", found, 0, VALID_S, VALID_S)
            self._reply(unique, entry + self._attributes(found))
        elif opcode == GETATTR:
            self._reply(unique, struct.pack("<Q8x", VALID_S) + self._attributes(node))
        elif opcode in (OPEN, OPENDIR):
            self._reply(unique, bytes(16))
        elif opcode in (RELEASE, RELEASEDIR):
            self._reply(unique)
        elif opcode == READDIR:
            self._reply(unique, self._list(struct.unpack_from("<8xQ", body)[0]))
        elif opcode == READ and self._held is not None:
            self._held.append((unique, node, body))
        elif opcode == READ:
            self._read(unique, node, body)
        elif opcode not in (FORGET, BATCH_FORGET, INTERRUPT):
            self._reply(unique, error=errno.ENOSYS)
        return None


@contextmanager
def mounted(folder: Path, point: Path) -> Iterator[Drive]:
    """Raises an OSError where that is not allowed."""
    libc = ctypes.CDLL(None, use_errno=True)
    point.mkdir()
    with open("/dev/fuse", "r+b", buffering=0) as device:
        os.set_blocking(device.fileno(), False)
        options = (
            f"fd={device.fileno()},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
        )
        if libc.mount(SOURCE.encode(), bytes(point), b"fuse", READ_ONLY, options.encode()) != 0:
            raise OSError(ctypes.get_errno(), "cannot mount a FUSE file system")
        drive, stop = Drive(folder, device.fileno()), threading.Event()
        thread = threading.Thread(target=drive.serve, args=[stop])
        thread.start()
        try:
            yield drive
        finally:
            libc.umount2(bytes(point), DETACH)
            stop.set()
            thread.join()
