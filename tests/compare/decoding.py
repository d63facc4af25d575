"""Compares the gateway's decoder with torchvision, Pillow and transformers, on seeded cases.

    python -m tests.compare.decoding [--seed 1] [--count 500] [--record]

It needs torch, torchvision, transformers, soundfile and soxr, and the build's media_driver.
--record writes what tests/e2e/test_decoder.py expects instead.
"""

import argparse
import base64
import json
from importlib.metadata import version
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2 import functional
from transformers import InklingFeatureExtractor, InklingProcessor
from transformers.audio_utils import load_audio
from transformers.image_utils import load_image

from tests.e2e import decoding
from tests.e2e.decoding import FILTERS, PILLOW, TORCHVISION, Decoder, Pixels, Resize, grain
from tests.e2e.support import Json
from tests.fixtures.media import Size, sound

SOUND_FORMS = [("WAV", "PCM_16"), ("FLAC", "PCM_24"), ("MP3", None), ("OGG", "VORBIS")]
RATES = [8000, 11025, 16000, 22050, 32000, 44100, 48000]


def resized(pixels: Pixels, resize: Resize) -> Pixels:
    size, kind, resampler = resize
    if resampler == PILLOW:
        return np.asarray(Image.fromarray(pixels).resize(size, decoding.PILLOW_FILTERS[kind]))
    mode = functional.InterpolationMode(["bilinear", "bicubic", "lanczos"][kind])
    planes = functional.resize(torch.tensor(pixels).permute(2, 0, 1), size[::-1], mode)
    return np.asarray(planes.permute(1, 2, 0))


def heard(file: bytes, hearing: Json) -> Pixels:
    rate = hearing["sample_rate"]
    extractor = InklingFeatureExtractor(
        feature_size=hearing["bands"],
        sampling_rate=rate,
        audio_token_duration_s=hearing["hop"] / rate,
        window_size_multiplier=hearing["window"] / hearing["hop"],
        n_fft=hearing["fft"],
    )
    samples = load_audio(base64.b64encode(file).decode(), rate, backend="soundfile")
    features = extractor(samples, sampling_rate=rate, return_tensors="pt")["input_features"]
    # A whole processor would need a tokenizer.
    least, most = hearing["least"], hearing["most"]
    centres = torch.linspace(least, most, hearing["levels"], dtype=torch.float64).float()
    processor = SimpleNamespace(bin_centers=centres, dmel_min_value=least, dmel_max_value=most)
    return np.asarray(InklingProcessor._extract_dmel_bins(processor, features)[0], np.uint8)


def record() -> None:
    digests = [
        decoding.digest(resized(grain(source), (size, kind, TORCHVISION)))
        for source, size in decoding.RECORDED_RESIZES
        for kind in FILTERS
    ]
    levels = {
        name: [frame.tobytes().hex()[1::2] for frame in heard(sound(samples, rate=rate), hearing)]
        for name, (samples, rate, hearing) in decoding.RECORDED_SOUNDS.items()
    }
    source = {name: version(name) for name in ["torch", "torchvision", "transformers", "soxr"]}
    content = {"source": source, "resizes": digests, "levels": levels}
    decoding.RECORD.write_text(json.dumps(content, indent=1) + "\n")


def random_size(random: np.random.Generator) -> Size:
    """Round sizes are as likely as others, since their weights fall on halves more often."""
    width, height = np.exp(random.uniform(0, 7.3, 2)).astype(int).tolist()
    unit = int(random.choice([1, 1, 1, 14, 16, 32]))
    return -(-width // unit) * unit, -(-height // unit) * unit


def compare_images(decoder: Decoder, random: np.random.Generator, count: int) -> int:
    wrong = 0
    for seed in range(count):
        source, size = random_size(random), random_size(random)
        form, orientation = str(random.choice(["JPEG", "PNG"])), int(random.integers(1, 9))
        pixels = grain(source, seed=seed)
        file = decoding.saved(pixels, form, exif=decoding.exif(orientation), compress_level=0)
        upright = np.asarray(load_image(base64.b64encode(file).decode()))
        resizes = [(size, kind, by) for kind in FILTERS for by in (TORCHVISION, PILLOW)]
        views = decoder.views(file, [decoding.view(resize) for resize in resizes])
        for resize, got in zip(resizes, views, strict=True):
            if differing := np.count_nonzero(got != resized(upright, resize)):
                print(f"{form} {source}, orientation {orientation}, {resize}: {differing} differ")
                wrong += 1
    print(f"{wrong} of {6 * count} resizes differ")
    return wrong


def compare_sounds(decoder: Decoder, random: np.random.Generator, count: int) -> int:
    wrong = 0
    for form, subtype in SOUND_FORMS:
        errors = []
        for _ in range(count):
            shape = int(random.integers(1, 100_000)), int(random.integers(1, 3))
            tone = np.sin(np.arange(shape[0]) ** random.uniform(1, 1.5) * random.uniform(0, 0.2))
            samples = tone[:, None] + random.normal(0, 10 ** random.uniform(-3, -1), shape)
            samples *= 10 ** random.uniform(-3, -0.3)
            file = decoding.recorded(samples, int(random.choice(RATES)), form, subtype)
            levels, expected = decoder.levels(file), heard(file, decoding.INKLING)
            assert levels.shape == expected.shape, (form, shape)
            errors.append(np.abs(levels.astype(int) - expected).ravel())
        every = np.concatenate(errors)
        print(f"{form}: {np.count_nonzero(every)} of {every.size} levels differ, by {every.max()}")
        wrong += every.max() > 1 or every.mean() > 1e-3
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=500, help="of images; a tenth, of each sound")
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    if arguments.record:
        return record()
    random = np.random.default_rng(arguments.seed)
    with decoding.open_decoder() as decoder:
        wrong = compare_images(decoder, random, arguments.count)
        wrong += compare_sounds(decoder, random, -(-arguments.count // 10))
    raise SystemExit(1 if wrong else 0)


if __name__ == "__main__":
    main()
