"""Drives the gateway's decoder, and draws files for it."""

import hashlib
import io
import itertools
import json
import struct
import subprocess
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray
from PIL import Image, ImageOps

from tests.e2e.support import BIN, ROOT, Json
from tests.fixtures.media import Size
from tests.fixtures.weights import noise

Pixels = NDArray[np.uint8]
Resize = tuple[Size, int, int]  # with a filter and a resampler, numbered as in recipe.h
BILINEAR, BICUBIC, LANCZOS = FILTERS = range(3)
TORCHVISION, PILLOW = range(2)
PILLOW_FILTERS = [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS]
INKLING = {"sample_rate": 16000, "hop": 800, "window": 1600, "fft": 1600, "bands": 80}
INKLING |= {"levels": 16, "least": -7, "most": 2}

# What tests/compare/decoding.py records from torchvision and transformers.
RECORD = ROOT / "tests/fixtures/decoded.json"
RECORDED_RESIZES = [
    ((331, 213), (96, 64)),
    ((75, 117), (224, 352)),
    ((200, 31), (200, 64)),
    ((31, 200), (7, 200)),
    ((900, 40), (3, 41)),
    ((1, 1), (5, 3)),
]
OTHER_HEARING = INKLING | {"sample_rate": 8000, "hop": 200, "window": 500, "fft": 512, "bands": 20}
RECORDED_SOUNDS = {  # samples, their rate, and the hearing
    "whole hops": (8000, 16000, INKLING),
    "one sample more": (8001, 16000, INKLING),
    "one sample": (1, 16000, INKLING),
    "a short window": (4100, 8000, OTHER_HEARING),
    "a higher rate": (22051, 44100, INKLING),
    "a lower rate": (4000, 8000, INKLING),
}


class Refused(Exception):
    """The file is at fault."""


class Failed(Exception):
    """The decoder is."""


@dataclass
class Decoder:
    process: subprocess.Popen[str]
    folder: Path

    def start(self, *jobs: tuple[bytes, Json]) -> None:
        """The jobs run at once."""
        assert self.process.stdin
        listed = []
        for number, (file, job) in enumerate(jobs):
            (path := self.folder / f"{number}.in").write_bytes(file)
            listed.append(job | {"file": str(path), "output": str(path.with_suffix(".out"))})
        print(json.dumps(listed), file=self.process.stdin, flush=True)

    def finish(self) -> list[Json]:
        assert self.process.stdout
        answers: list[Json] = json.loads(self.process.stdout.readline())
        for number, answer in enumerate(answers):
            if "refused" in answer:
                raise Refused(answer["refused"])
            if "failed" in answer:
                raise Failed(answer["failed"])
            answer["bytes"] = np.fromfile(self.folder / f"{number}.out", np.uint8)
        return answers

    def run(self, file: bytes, **job: Any) -> Json:
        self.start((file, job))
        return self.finish()[0]

    def size(self, file: bytes) -> Size:
        width, height = self.run(file)["size"]
        return width, height

    def views(self, file: bytes, views: Sequence[Json]) -> list[Pixels]:
        ends = itertools.accumulate(3 * view["size"][0] * view["size"][1] for view in views)
        parts = np.split(self.run(file, views=views)["bytes"], list(ends)[:-1])
        return [p.reshape(*v["size"][::-1], 3) for p, v in zip(parts, views, strict=True)]

    def pixels(self, file: bytes) -> Pixels:
        return self.views(file, [view(size=self.size(file))])[0]

    def levels(self, file: bytes, hearing: Json = INKLING) -> Pixels:
        levels: Pixels = self.run(file, hearing=hearing)["bytes"]
        return levels.reshape(-1, hearing["bands"])

    def children(self) -> list[int]:
        found: list[int] = []
        for listing in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
            try:
                found += map(int, listing.read_text().split())
            except OSError:  # the thread has ended
                continue
        return found


@contextmanager
def open_decoder(*options: int, **popen: Any) -> Iterator[Decoder]:
    """The options are none, or the bytes of memory, its shares, and the deadline in seconds."""
    command = [str(BIN.parent / "tests/media_driver"), *map(str, options)]
    pipes: Json = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, **pipes, **popen) as own,
    ):
        yield Decoder(own, Path(folder))


def view(*resizes: Resize, size: Size | None = None, at: Size = (0, 0)) -> Json:
    return {"resizes": resizes, "left": at[0], "top": at[1], "size": size or resizes[-1][0]}


def digest(pixels: Pixels) -> str:
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:16]


def grain(size: Size, channels: int = 3, seed: int = 0) -> Pixels:
    """Noise in which a third of the values are 0 or 255, so that filters overshoot."""
    values = 128 + 130 * noise("grain", (size[1], size[0], channels), seed)
    return np.asarray(values.clip(0, 255), np.uint8)


def saved(image: Image.Image | Pixels, form: str, **options: Any) -> bytes:
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        file, form, **options
    )
    return file.getvalue()


def exif(orientation: int, byte_order: str = ">") -> bytes:
    tags = Image.Exif()
    tags.endian = byte_order
    tags[0x010F], tags[0x0112] = "a maker", orientation
    return tags.tobytes()


def by_pillow(file: bytes) -> Image.Image:
    """Upright and over white, as transformers' convert_to_rgb() makes it."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def png_chunk(name: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png(
    samples: NDArray[Any],
    depth: int,
    colour_type: int,
    interlaced: bool = False,
    chunks: Mapping[bytes, bytes] | None = None,
) -> bytes:
    """Any kind of PNG file, from [height][width][channels]. Pillow writes only some."""
    adam7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
    data = b""
    for x, y, across, down in [*adam7, (0, 1, 1, 2)] if interlaced else [(0, 0, 1, 1)]:
        for row in samples[y::down, x::across]:
            bits = row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
            data += b"\0" + np.packbits(bits).tobytes() if row.size else b""
    height, width, _ = samples.shape
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    named = {b"IHDR": header, **(chunks or {}), b"IDAT": zlib.compress(data), b"IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(itertools.starmap(png_chunk, named.items()))


def recorded(samples: NDArray[Any], rate: int, form: str, subtype: str | None = None) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=form)
    return file.getvalue()
