"""The gateway's decoder, against Pillow, libsndfile, and records of torchvision and transformers.

tests/compare/decoding.py makes those records, and compares more widely.
"""

import io
import itertools
import json
import os
import re
import signal
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image, PngImagePlugin

from tests.e2e.decoding import (
    BICUBIC,
    BILINEAR,
    FILTERS,
    INKLING,
    LANCZOS,
    PILLOW,
    PILLOW_FILTERS,
    RECORD,
    RECORDED_RESIZES,
    RECORDED_SOUNDS,
    TORCHVISION,
    Failed,
    Refused,
    by_pillow,
    digest,
    exif,
    grain,
    open_decoder,
    png,
    png_chunk,
    recorded,
    saved,
    view,
)
from tests.e2e.support import BIN, PATIENCE_S, wait_until
from tests.fixtures.media import picture, sound

MIB = 1 << 20
SIZE = (53, 38)
RGB = Image.open(io.BytesIO(picture(SIZE)))
RGBA = Image.fromarray(grain(SIZE, 4))
IMAGE_FORMS = ["JPEG", "PNG", "WEBP", "GIF"]
unsanitized = pytest.mark.skipif(
    "\nLARDER_SANITIZE:STRING=\n" not in (BIN.parent / "CMakeCache.txt").read_text(),
    reason="a sanitizer's memory is not bounded",
)


@pytest.fixture(scope="module")
def decoder():
    with open_decoder() as own:
        yield own


def assert_as_pillow(decoder, file):
    np.testing.assert_array_equal(decoder.pixels(file), by_pillow(file))


def patched(file, at, data):
    return file[:at] + data + file[at + len(data) :]


def ycck():
    file = saved(RGB.convert("CMYK"), "JPEG")
    return patched(file, file.index(b"Adobe") + 11, b"\2")


def animation(form, first=RGBA, **options):
    return saved(first, form, save_all=True, append_images=[RGB.convert(first.mode)], **options)


def with_margin(content=RGB):
    """The encoder crops an animation's frame to what is not transparent."""
    image = Image.new("RGBA", SIZE)
    image.paste(content.crop((0, 0, 21, 13)), (10, 6))
    return image


def inset_gif():
    file = patched(saved(RGB, "GIF"), 6, struct.pack("<HH", 70, 50))
    return patched(file, file.index(b"," + struct.pack("<4H", 0, 0, *SIZE)) + 1, b"\5\0\7\0")


IMAGES = {
    "jpeg 4:2:0": lambda: saved(RGB, "JPEG"),
    "jpeg 4:2:2": lambda: saved(RGB, "JPEG", subsampling=1, restart_marker_rows=1),
    "jpeg 4:4:4": lambda: saved(RGB, "JPEG", subsampling=0, quality=98),
    "jpeg progressive": lambda: saved(RGB, "JPEG", progressive=True),
    "jpeg grey": lambda: saved(RGB.convert("L"), "JPEG"),
    "jpeg rgb": lambda: saved(RGB, "JPEG", keep_rgb=True),
    "jpeg cmyk": lambda: saved(Image.frombytes("CMYK", SIZE, RGBA.tobytes()), "JPEG"),
    "jpeg ycck": ycck,
    "jpeg with a second picture": lambda: animation("MPO", RGB),
    "png animated": lambda: animation("PNG"),
    "webp lossy": lambda: saved(RGB, "WEBP"),
    "webp lossy with alpha": lambda: saved(RGBA, "WEBP"),
    "webp lossless": lambda: saved(RGB, "WEBP", lossless=True),
    "webp lossless with alpha": lambda: saved(RGBA, "WEBP", lossless=True),
    "webp animated": lambda: animation("WEBP"),
    "webp with a small frame": lambda: animation("WEBP", with_margin(), lossless=True),
    "webp with a small clear frame": lambda: animation("WEBP", with_margin(RGBA), lossless=True),
    "gif interlaced": lambda: saved(RGB, "GIF", comment="a comment"),
    "gif in order": lambda: saved(RGB, "GIF", interlace=False),
    "gif grey": lambda: saved(RGB.convert("L"), "GIF"),
    "gif transparent and animated": lambda: animation("GIF", with_margin(), loop=0),
    "gif with a small frame": inset_gif,
}


@pytest.mark.parametrize("kind", IMAGES)
def test_pixels_are_pillows(decoder, kind):
    assert_as_pillow(decoder, IMAGES[kind]())


@pytest.mark.parametrize("interlaced", [False, True])
def test_every_kind_of_png(decoder, interlaced):
    random = np.random.default_rng(1)
    palette = {b"PLTE": random.bytes(48)}
    for size, channels, depth, colour_type, chunks in [
        *[(SIZE, 1, depth, 0, {}) for depth in (1, 2, 4, 8)],
        *[(SIZE, n, depth, kind, {}) for n, kind in [(2, 4), (3, 2), (4, 6)] for depth in (8, 16)],
        (SIZE, 1, 8, 0, {b"tRNS": b"\0\7", b"gAMA": struct.pack(">I", 100000)}),
        (SIZE, 1, 4, 3, palette),
        (SIZE, 1, 4, 3, palette | {b"tRNS": random.bytes(9)}),
        *[(size, 4, 8, 6, {}) for size in [(1, 1), (2, 9), (9, 2)]],
    ]:
        samples = random.integers(1 << depth, size=(size[1], size[0], channels))
        assert_as_pillow(decoder, png(samples, depth, colour_type, interlaced, chunks))


def test_grey_of_16_bits_is_scaled_where_pillow_clips_it(decoder):
    samples = np.arange(0, 65536, 64).reshape(32, 32, 1)
    np.testing.assert_array_equal(decoder.pixels(png(samples, 16, 0)), (samples >> 8).repeat(3, 2))


def test_every_value_at_every_alpha(decoder):
    assert_as_pillow(decoder, png(np.dstack(np.mgrid[:256, :256]), 8, 4))


@pytest.mark.parametrize("orientation", range(10))
def test_an_image_is_set_upright_before_it_is_resized(decoder, orientation):
    file = saved(RGB, "JPEG", exif=exif(orientation, "<>"[orientation % 2]))
    upright = by_pillow(file)
    assert_as_pillow(decoder, file)
    sizes = [(20, 31), (36, 9), (80, 61), (upright.width, 11), (11, upright.height)]
    resizes = list(itertools.product(sizes, FILTERS, [PILLOW, TORCHVISION]))
    views = [view(resize) for resize in resizes]
    of_upright = decoder.views(saved(upright, "PNG"), views)
    for (size, kind, resampler), got, same in zip(
        resizes, decoder.views(file, views), of_upright, strict=True
    ):
        expected = upright.resize(size, PILLOW_FILTERS[kind]) if resampler == PILLOW else same
        np.testing.assert_array_equal(got, expected)


def test_every_place_of_the_orientation(decoder):
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    in_xmp, in_profile = PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
    in_xmp.add_itxt("XML:com.adobe.xmp", xmp)
    lines = exif(6).hex("\n", 36)
    in_profile.add_text("Raw profile type exif", f"\nexif\n{len(exif(6)):8}\n{lines}\n", zip=True)
    plain = saved(RGB, "PNG")
    for file in [
        saved(RGB, "PNG", exif=exif(6)),
        plain[:-12] + png_chunk(b"eXIf", exif(6)[6:]) + plain[-12:],
        saved(RGB, "PNG", pnginfo=in_xmp),
        saved(RGB, "PNG", pnginfo=in_profile),
        saved(RGB, "WEBP", exif=exif(8)),
        saved(RGB, "WEBP", xmp=xmp),
        saved(RGB, "JPEG", xmp=xmp),
        saved(RGB, "JPEG", xmp=xmp, exif=exif(5)),
        saved(RGB, "JPEG", exif=b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 274, 4, 1, 6, 0)),
    ]:
        assert decoder.size(file) == SIZE[::-1]
        assert_as_pillow(decoder, file)
    assert decoder.size(saved(RGB, "JPEG", exif=b"Exif\0\0damaged")) == SIZE


def test_resizing_is_torchvisions_and_pillows(decoder):
    digests = iter(json.loads(RECORD.read_text())["resizes"])
    for source, size in RECORDED_RESIZES:
        image = Image.fromarray(grain(source))
        for kind in FILTERS:
            views = [view((size, kind, TORCHVISION)), view((size, kind, PILLOW))]
            torchvisions, pillows = decoder.views(saved(image, "PNG"), views)
            assert digest(torchvisions) == next(digests), (source, size, kind)
            np.testing.assert_array_equal(pillows, image.resize(size, PILLOW_FILTERS[kind]))


def test_views_are_cut_from_chains_of_resizes(decoder):
    large, tiled = ((90, 70), LANCZOS, PILLOW), ((64, 64), BICUBIC, PILLOW)
    small = ((16, 16), BILINEAR, PILLOW)
    views = [view(large, tiled, size=(32, 30), at=(x, 34)) for x in (0, 32)]
    views += [view(large, tiled, small), view(large, small), view(small), view(large)]
    views += [view(size=(3, 2), at=(50, 36))]
    for own, got in zip(views, decoder.views(saved(RGB, "PNG"), views), strict=True):
        image = RGB
        for size, kind, _ in own["resizes"]:
            image = image.resize(size, PILLOW_FILTERS[kind])
        corner = np.array([own["left"], own["top"]])
        np.testing.assert_array_equal(got, image.crop((*corner, *corner + own["size"])))
    with pytest.raises(Failed, match="not within 16 by 16"):
        decoder.views(saved(RGB, "PNG"), [view(small, at=(1, 0))])


def test_other_formats_are_named_and_refused(decoder):
    files = {form: saved(RGB, form) for form in ["BMP", "TIFF", "PDF", "AVIF"]}
    files |= {"HEIC": b"\0\0\0\x18ftypheic", "SVG": b'<?xml version="1.0"?><svg/>', "WAV": sound(9)}
    for name, file in files.items():
        with pytest.raises(Refused, match=f"is {name}, .* send JPEG, PNG, WebP or GIF"):
            decoder.size(file)
    for file, cause in [(b"words", "no known format"), (b"", "empty")]:
        with pytest.raises(Refused, match=cause):
            decoder.size(file)


@pytest.mark.parametrize(
    "kind", ["jpeg 4:2:0", "jpeg progressive", "png animated", "webp lossy", "gif interlaced"]
)
def test_a_cut_image_is_refused(decoder, kind):
    file = IMAGES[kind]()
    for length in [20, 100, len(file) // 2]:
        with pytest.raises(Refused, match="cut short"):
            decoder.size(file[:length])


def test_a_progressive_jpeg_needs_all_its_scans_and_a_plain_one_no_closing_marker(decoder):
    progressive, plain = IMAGES["jpeg progressive"](), saved(RGB, "JPEG")
    with pytest.raises(Refused, match="cut short"):
        decoder.size(progressive[: progressive.rindex(b"\xff\xda")])
    np.testing.assert_array_equal(decoder.pixels(plain[:-2]), by_pillow(plain))


@pytest.mark.parametrize("form", IMAGE_FORMS)
def test_damaged_pixels_are_refused(decoder, form):
    file = saved(RGB, form, lossless=True)
    with pytest.raises(Refused, match=f"(?i)the {form} image cannot be decoded"):
        decoder.size(patched(file, len(file) - 300, b"\xff\xd9" + b"\xff" * 200))


def test_limits_are_checked_before_any_pixel(decoder):
    jpeg, gif, webp = saved(RGB, "JPEG"), saved(RGB, "GIF"), animation("WEBP")

    def png_of(*size):
        header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", *size, 8, 2, 0, 0, 0))
        return patched(saved(RGB, "PNG"), 8, header)

    for file in [
        png_of(8193, 8192),
        png_of(65536, 1),
        png_of(2**31 - 1, 2**31 - 1),
        patched(jpeg, jpeg.index(b"\xff\xc0") + 5, struct.pack(">HH", 8193, 8192)),
        patched(gif, 6, struct.pack("<HH", 8193, 8192)),
        patched(gif, gif.index(b"," + bytes(4)) + 5, struct.pack("<HH", 65535, 65535)),
        patched(webp, 24, 2 * (9999).to_bytes(3, "little")),
    ]:
        with pytest.raises(Refused, match="pixels; it may have 1 to 67108864 in all"):
            decoder.size(file)
    with pytest.raises(Refused, match="cannot be decoded"):
        decoder.size(png_of(8192, 8192))
    with pytest.raises(Refused, match="the limit is 64"):
        decoder.size(jpeg.ljust(64 * MIB + 1))


def assert_nearly_equal(levels, expected):
    """Builds of the codecs and of soxr differ in their last bits."""
    errors = np.abs(levels.astype(int) - expected)
    assert errors.max() <= 1
    assert errors.mean() <= 0.01


@pytest.mark.parametrize("name", RECORDED_SOUNDS)
def test_levels_are_transformers(decoder, name):
    samples, rate, hearing = RECORDED_SOUNDS[name]
    frames = json.loads(RECORD.read_text())["levels"][name]
    expected = np.array([[int(digit, 16) for digit in frame] for frame in frames])
    levels = decoder.levels(sound(samples, rate=rate), hearing)
    assert levels.shape == expected.shape
    compare = (
        np.testing.assert_array_equal if rate == hearing["sample_rate"] else assert_nearly_equal
    )
    compare(levels, expected)


def channels(count, samples=30000):
    return np.stack([soundfile.read(io.BytesIO(sound(samples, n)))[0] for n in range(count)], 1)


@pytest.mark.parametrize(
    ("form", "subtype", "rate", "count"),
    [
        ("WAV", "PCM_U8", 11025, 1),
        ("WAV", "ULAW", 8000, 1),
        ("WAVEX", "PCM_24", 96000, 6),
        ("RF64", "DOUBLE", 16000, 2),
        ("FLAC", "PCM_16", 44100, 2),
        ("MP3", "MPEG_LAYER_III", 44100, 2),
        ("OGG", "VORBIS", 22050, 2),
        ("OGG", "OPUS", 48000, 1),
    ],
)
def test_each_format_sounds_as_its_samples_do(decoder, form, subtype, rate, count):
    file = recorded(channels(count), rate, form, subtype)
    samples = soundfile.read(io.BytesIO(file), always_2d=True)[0].mean(1)
    levels = decoder.levels(file)
    assert len(levels) == -(-30000 * 20 // rate)
    assert_nearly_equal(levels, decoder.levels(recorded(samples, rate, "WAV", "FLOAT")))


ID3 = b"ID3\3\0\0\0\0\1\2" + bytes(130)


def test_tags_and_unknown_lengths_change_nothing(decoder):
    mp3, flac, wav = (recorded(channels(1), 16000, form) for form in ["MP3", "FLAC", "WAV"])
    for plain, other in [
        (mp3, ID3 + ID3 + bytes(7) + mp3 + b"TAG" + bytes(125)),
        (flac, ID3 + flac),
        (flac, patched(flac, 22, bytes(4))),
        (wav, patched(patched(wav, 4, 4 * b"\xff"), 40, 4 * b"\xff")),
    ]:
        np.testing.assert_array_equal(decoder.levels(other), decoder.levels(plain))


def test_an_mp3_is_heard_past_the_length_that_its_first_frame_suggests(decoder):
    loud, quiet = channels(1, 44100)[:, 0], np.zeros(4 * 44100)
    file = recorded(np.concatenate([loud, quiet, loud]), 44100, "MP3")
    uncounted = file[file.index(b"\xff\xfb", 100) :]
    assert soundfile.info(io.BytesIO(uncounted)).duration < 5
    assert len(decoder.levels(file)) == 120
    assert len(decoder.levels(uncounted)) in range(110, 123)  # each restart loses part of a frame
    assert len(decoder.levels(file + b"TAG" + bytes(125) + ID3 + file)) == 240


def test_bad_sounds_are_refused(decoder):
    aiff, flac = (recorded(channels(1), 16000, form) for form in ["AIFF", "FLAC"])
    too_long = recorded(np.zeros(3601), 1, "FLAC")
    for file, cause in [
        (aiff, "is AIFF, .* send WAV, FLAC, MP3 or Ogg"),
        (ID3 + aiff, "is AIFF"),
        (b"\0\0\0\x20ftypM4A ", "M4A"),
        (recorded(channels(1), 16000, "AU"), "no known format"),
        (flac[: len(flac) // 2], "cannot be decoded"),
        (patched(flac, len(flac) // 2, bytes(50)), "cannot be decoded"),
        (sound()[:30], "cannot be decoded"),
        (b"OggS" + bytes(99), "cannot be decoded"),
        (sound(0), "no samples"),
        (recorded(np.array([0, np.nan]), 16000, "WAV", "FLOAT"), "not a finite number"),
        (too_long, "limit of 3600 seconds"),
        (patched(too_long, 22, bytes(4)), "limit of 3600 seconds"),
    ]:
        with pytest.raises(Refused, match=cause):
            decoder.levels(file)


@unsanitized
def test_memory_goes_to_the_files_that_need_it():
    large = RGB.resize((3000, 2000))  # 18 MB of pixels
    job = {"views": [view(((200, 300), LANCZOS, TORCHVISION))]}
    plain = saved(large, "JPEG", exif=exif(6))
    progressive = saved(large, "JPEG", exif=exif(6), progressive=True)
    with open_decoder(8 * MIB, 1, PATIENCE_S) as small:
        expected = small.run(plain, **job)["bytes"]
        for file in [progressive, saved(large, "WEBP", method=0), plain.ljust(9 * MIB)]:
            with pytest.raises(Refused, match="needs more than 8"):
                small.size(file)
    with open_decoder(32 * MIB, 4, PATIENCE_S) as shared:
        shared.start(*[(file, job) for file in 3 * [plain, progressive]])
        for answer in shared.finish():
            np.testing.assert_array_equal(answer["bytes"], expected)


HOUR = (recorded(np.zeros(3600), 1, "WAV"), {"hearing": INKLING})  # seconds of work


def status(pid):
    try:
        return Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return ""


def seccomp_filters(pid):
    found = re.search(r"Seccomp_filters:\s*(\d+)", status(pid))
    return int(found[1]) if found else 0


def stopped_children(decoder, count=1):
    def confined():
        return [pid for pid in decoder.children() if seccomp_filters(pid) > seccomp_filters("self")]

    wait_until(lambda: len(confined()) >= count, "the children's confinement")
    for pid in (children := confined()):
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda pid=pid: "(stopped)" in status(pid), "the child to stop")
    return children


def test_a_child_has_nothing_of_its_parents_and_dies_with_it(tmp_path):
    with (tmp_path / "secret").open("w") as secret:
        given = {"env": os.environ | {"LARDER_API_KEY": "secret"}, "pass_fds": [secret.fileno()]}
        with open_decoder(**given) as decoder:
            decoder.start(HOUR)
            (child,) = stopped_children(decoder)
            variables = Path(f"/proc/{child}/environ").read_bytes()
            descriptors = {os.readlink(path) for path in Path(f"/proc/{child}/fd").iterdir()}
            decoder.process.kill()
    assert b"secret" not in variables
    assert secret.name not in descriptors
    wait_until(lambda: "(stopped)" not in status(child), "the child's end")


@pytest.mark.parametrize(
    ("sent", "error", "cause"),
    [
        (signal.SIGKILL, Failed, "ended by signal 9"),
        (signal.SIGXCPU, Refused, "more than 60 s to decode"),
    ],
)
def test_a_childs_death_costs_one_call(decoder, sent, error, cause):
    decoder.start(HOUR)
    (child,) = stopped_children(decoder)
    os.kill(child, sent)
    if sent != signal.SIGKILL:
        os.kill(child, signal.SIGCONT)
    with pytest.raises(error, match=cause):
        decoder.finish()
    assert decoder.size(picture(SIZE)) == SIZE
    assert status(child) == ""


def test_a_child_that_hangs_is_ended():
    with open_decoder(256 * MIB, 1, 3) as decoder:
        decoder.start(HOUR)
        (child,) = stopped_children(decoder)
        with pytest.raises(Failed, match="did not finish within 3 s"):
            decoder.finish()
        assert status(child) == ""


def test_only_so_many_children_run_at_once():
    with open_decoder(256 * MIB, 2, PATIENCE_S) as decoder:
        decoder.start(*5 * [HOUR])
        for count in (2, 2, 1):
            children = stopped_children(decoder, count)
            assert len(decoder.children()) == count
            for child in children:
                os.kill(child, signal.SIGKILL)
            wait_until(lambda gone=children: not any(map(status, gone)), "their end")
        with pytest.raises(Failed):
            decoder.finish()
