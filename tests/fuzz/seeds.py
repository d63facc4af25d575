"""Writes each fuzz target's seeds, from the tests' own fixtures, to FOLDER/TARGET/."""

import base64
import json
import struct
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import gguf
import jinja2

from tests.e2e.decoding import exif, grain, png, recorded, saved
from tests.e2e.support import ROOT
from tests.e2e.wire import frame, frame_class
from tests.fixtures import FAMILIES, GGUF_FAMILIES, oracle_model
from tests.fixtures.folder import write_folder
from tests.fixtures.gguf_file import MIXTURE, write_gguf
from tests.fixtures.tokenizer import CHATML, tokenizer_json
from tests.fixtures.tool_templates import BUILT_IN, TEMPLATES

Seeds = Iterator[bytes]
# The strings by which a template's way of writing calls is known.
SIGNS = [
    sign
    for line in (ROOT / "services/gateway/chat/output_format.cc").read_text("utf-8").splitlines()
    if ".signs = " in line
    for sign in line.split('"')[1::2]
]
SCHEMAS = [
    {"type": "object", "properties": {"a": {"type": "string", "maxLength": 3}}, "required": ["a"]},
    {"type": "array", "items": {"type": "integer", "minimum": -3, "maximum": 70}, "maxItems": 2},
    {"anyOf": [{"enum": ["x", 1, None]}, {"const": {"a": []}}, {"type": ["number", "boolean"]}]},
    {
        "$defs": {"n": {"properties": {"next": {"$ref": "#/$defs/n", "nullable": True}}}},
        "allOf": [{"$ref": "#/$defs/n"}],
        "additionalProperties": False,
    },
    {"oneOf": [{"prefixItems": [{"format": "date"}], "minItems": 1}, {"pattern": "^a+$"}]},
]


def parts(*texts: str) -> bytes:
    return "\0".join(texts).encode()


def gguf_headers() -> Seeds:
    with tempfile.TemporaryDirectory() as folder:
        for family in GGUF_FAMILIES:
            (path,) = write_gguf(Path(folder, "m.gguf"), *oracle_model(family), MIXTURE)
            yield path.read_bytes()[: gguf.GGUFReader(path).data_offset]


def safetensors_headers() -> Seeds:
    with tempfile.TemporaryDirectory() as folder:
        for family in FAMILIES:
            write_folder(Path(folder), *oracle_model(family))
            data = Path(folder, "model.safetensors").read_bytes()
            header = data[8 : 8 + int.from_bytes(data[:8], "little")]
            yield Path(folder, "config.json").read_bytes() + b"\0" + header


def tokenizers() -> Seeds:
    text = "Héllo,  wörld's 1234\n<|im_start|>你好"
    whole = json.loads(tokenizer_json())
    small = whole | {"model": whole["model"] | {"merges": whole["model"]["merges"][:4]}}
    split = {"type": "Split", "pattern": {"Regex": r"\p{L}+|\p{N}{1,3}"}, "behavior": "Isolated"}
    for change in [
        {},
        {"normalizer": {"type": "NFC"}},
        {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, whole["pre_tokenizer"]]}},
        {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}},
    ]:
        yield parts(json.dumps(small | change), '{"add_bos_token": false}', text)
    ranks = "".join(f"{base64.b64encode(bytes([n])).decode()} {n}\n" for n in range(256))
    yield parts(ranks, '{"added_tokens_decoder": {"256": {"content": "[EOS]"}}}', text)


def states() -> Seeds:
    yield b"LARDERST" + struct.pack("<IIQQ", 1, 1, 0, 0) + bytes(64)
    index = {"version": 1, "fingerprint": 16 * "0", "files": [[[0, 10], [20, 1000]], []]}
    yield json.dumps(index).encode()


def templates() -> Seeds:
    snippets = (ROOT / "tests/e2e/jinja_snippets.txt").read_text(encoding="utf-8").splitlines()
    lines = [line.removeprefix("!").replace("¶", "\n") for line in snippets if "{" in line]
    yield from map(parts, [CHATML, *TEMPLATES.values(), *BUILT_IN.values(), *lines])


def schemas() -> Seeds:
    for schema in SCHEMAS:
        yield parts("", json.dumps(schema))
        for signs in ("<tool_call>", "<function=<parameter=", "｜DSML｜", "<|open|><|sep|>"):
            yield parts(signs, json.dumps({"type": "object", "properties": {"a": schema}}))


def tool_outputs() -> Seeds:
    call = {"id": "functions.f:0", "function": {"name": "f", "arguments": {"a": "é", "n": 7}}}
    message = {
        "role": "assistant",
        "content": "So",
        "reasoning_content": "Hm",
        "tool_calls": [call],
    }
    for template in TEMPLATES.values():
        signs = " ".join(sign for sign in SIGNS if sign in template)
        text = jinja2.Template(template).render(messages=[message])
        yield parts(signs, text.partition("assistant\n")[2])


def frames() -> Seeds:
    rules = [(0, b"ab", []), (1, b"09", []), (4, b"", [1]), (5, b"!", []), (2, b"", [0, 2, 3])]
    grammar = [{"kind": kind, "text": text, "parts": own, "most": 3} for kind, text, own in rules]
    request = {"id": 1, "tokens": [5], "prompt_length": 1, "max_tokens": 4, "grammar": grammar}
    yield frame(generate=request | {"sampling": {"seed": 7}})
    yield frame(token={"id": 1, "position": 2, "token": 3, "top": [{"token": 3, "score": -1}]})
    for kind in frame_class().DESCRIPTOR.oneofs_by_name["body"].fields:
        yield frame(**{kind.name: {}}, floats=bytes(8))


def images() -> Seeds:
    pixels = grain((19, 11), 4)
    for progressive in (False, True):
        yield saved(pixels[..., :3], "JPEG", exif=exif(6), progressive=progressive)
    for form in ("PNG", "WEBP", "GIF"):
        yield saved(pixels, form, exif=exif(7))
    yield saved(pixels, "WEBP", lossless=True)
    yield png(pixels[..., :1] >> 6, 2, 3, True, {b"PLTE": bytes(range(12)), b"tRNS": b"\1"})


def sounds() -> Seeds:
    samples = grain((2, 900), 1)[..., 0] / 256 - 0.5
    for form in ("WAV", "FLAC", "MP3", "OGG"):
        yield recorded(samples, 22050, form)
    yield b"ID3\3\0\0\0\0\0\1\0" + recorded(samples, 16000, "OGG", "OPUS")


TARGETS: dict[str, Callable[[], Seeds]] = {
    "gguf": gguf_headers,
    "safetensors": safetensors_headers,
    "tokenizer": tokenizers,
    "state": states,
    "jinja": templates,
    "schema": schemas,
    "tool_output": tool_outputs,
    "wire": frames,
    "image": images,
    "sound": sounds,
}


def write_seeds(target: str, folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(TARGETS[target]()):
        (folder / f"seed-{number}").write_bytes(seed)
    return sorted(folder.glob("seed-*"))


if __name__ == "__main__":
    for name in TARGETS:
        write_seeds(name, Path(sys.argv[1], name))
