"""Compares Larder's tokenizer with released models' own. From the repository's root:

    python -m tests.compare.tokenizer build/tests/tokenizer_driver PATH...

A PATH is a folder with a tokenizer.json, compared with `tokenizers` on mixed strings, or one of
llama.cpp's vocabulary GGUFs, with its texts in PATH.inp and their ids in PATH.out.
"""

import argparse
import sys
from pathlib import Path

import gguf
import tokenizers

from tests.shared.text.harness import ask, differences, mixed_strings

SEPARATOR = "\n__ggml_vocab_test__\n"


def compare_folder(driver: Path, folder: Path, count: int) -> tuple[int, list[str]]:
    reference = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    reference.no_padding()
    reference.no_truncation()
    added = [token.content for token in reference.get_added_tokens_decoder().values()]
    return count, differences(driver, folder, reference, mixed_strings(count, 1, added))


def compare_gguf(driver: Path, path: Path) -> tuple[int, list[str]]:
    texts = Path(f"{path}.inp").read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)
    lines = Path(f"{path}.out").read_text().splitlines()
    expected = [[int(word) for word in line.split()] for line in lines]
    encoded = ask(driver, path, [{"text": text} for text in texts])
    decoded = ask(driver, path, [{"ids": ids} for ids in expected])
    is_lossy = gguf.GGUFReader(path).fields["tokenizer.ggml.model"].contents() == "bert"
    return len(texts), [
        f"{text!a} gave {ours}, not {theirs}, which decode to {back!a}"
        for text, ours, theirs, back in zip(texts, encoded, expected, decoded, strict=True)
        if ours != theirs or (back != text and not is_lossy)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("driver", type=Path)
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH")
    parser.add_argument("--strings", type=int, default=5000)
    args = parser.parse_args()
    failed = False
    for path in args.paths:
        if path.is_dir():
            count, wrong = compare_folder(args.driver, path, args.strings)
        else:
            count, wrong = compare_gguf(args.driver, path)
        print(f"{path}: {count} texts, {len(wrong)} differences", *wrong[:3], sep="\n  ")
        failed |= bool(wrong)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
