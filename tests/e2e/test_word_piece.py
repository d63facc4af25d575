"""BERT's tokenizer against Hugging Face's, from each kind of file that holds one."""

import functools
import json

import gguf
import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, processors, trainers
from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

from tests.e2e.support import BIN
from tests.shared.text.harness import ask, differences, mixed_strings

DRIVER = BIN.parent / "tests" / "tokenizer_driver"
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ODD = ["İstanbul", "ΟΔΟΣ", "##the", "\U0002b820\U0002b920", "\ue000", "é" * 100, "é" * 101, "NewÖ"]
TEXTS = mixed_strings(3000, 5, SPECIALS + ODD)


@functools.cache
def vocabulary():
    tokenizer = Tokenizer(models.WordPiece())
    tokenizer.pre_tokenizer = BertPreTokenizer()
    corpus = mixed_strings(1000, 6, ["İstanbul ΟΔΟΣ éée"])
    corpus += map(BertNormalizer().normalize_str, list(corpus))
    trainer = trainers.WordPieceTrainer(
        vocab_size=1500, limit_alphabet=400, special_tokens=SPECIALS, show_progress=False
    )
    tokenizer.train_from_iterator(corpus, trainer)
    return sorted(tokenizer.get_vocab(), key=tokenizer.token_to_id)


def bert(**normalizer):
    tokenizer = Tokenizer(models.WordPiece({token: i for i, token in enumerate(vocabulary())}))
    tokenizer.normalizer = BertNormalizer(**normalizer)
    tokenizer.pre_tokenizer = BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer


def assert_alike(model, reference, texts):
    assert differences(DRIVER, model, reference, texts)[:3] == []
    groups = [texts[i : i + 1 + i % 2] for i in range(100)]
    expected = [reference.encode(*group) for group in groups]
    framed = ask(DRIVER, model, [{"texts": group} for group in groups])
    assert framed == [{"ids": each.ids, "types": each.type_ids} for each in expected]


@pytest.mark.parametrize(
    "normalizer",
    [
        {},
        {"lowercase": False},
        {"strip_accents": False, "clean_text": False},
        {"lowercase": False, "strip_accents": True, "handle_chinese_chars": False},
    ],
    ids=str,
)
def test_tokenizer_json(normalizer, tmp_path):
    tokenizer = bert(**normalizer)
    tokenizer.add_tokens([AddedToken("NewÖ", normalized=True)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert_alike(tmp_path, tokenizer, TEXTS)


@pytest.mark.parametrize(
    ("single", "pair"),
    [("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1"), ("$A [SEP]", "$B $A:2 [SEP]")],
)
def test_templates_and_a_limit_on_words(single, pair, tmp_path):
    tokenizer = bert()
    tokenizer.post_processor = processors.TemplateProcessing(
        single, pair, [("[CLS]", 2), ("[SEP]", 3)]
    )
    tokenizer.model.max_input_chars_per_word = 5
    tokenizer.decoder = decoders.WordPiece(cleanup=False)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert_alike(tmp_path, tokenizer, TEXTS[:500])


@pytest.mark.parametrize(
    ("settings", "lowercase"),
    [
        ({"do_lower_case": False}, False),
        ({"do_lower_case": False, "tokenizer_class": "PreTrainedTokenizerFast"}, True),
    ],
)
def test_the_settings_decide_the_case_for_berts_class(settings, lowercase, tmp_path):
    bert().save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert_alike(tmp_path, bert(lowercase=lowercase), TEXTS[:500])


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_vocab_txt(encoding, newline, tmp_path):
    lines = "".join(f"{token}\n" for token in vocabulary())
    (tmp_path / "vocab.txt").write_text(lines, encoding, newline=newline)
    assert_alike(tmp_path, bert(), TEXTS[:500])
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": False}))
    (tmp_path / "added_tokens.json").write_text(json.dumps({"NewÖ": len(vocabulary())}))
    cased = bert(lowercase=False)
    cased.add_tokens(["NewÖ"])
    assert_alike(tmp_path, cased, TEXTS[:500])


def test_a_vocabulary_without_its_special_tokens_is_refused(tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\na\n")
    with pytest.raises(RuntimeError, match=r'vocab.txt: sep_token "\[SEP\]" is not in'):
        ask(DRIVER, tmp_path, [])


@pytest.mark.parametrize("lowercase", [True, False])
def test_llama_cpps_gguf(lowercase, tmp_path):
    words = vocabulary()[len(SPECIALS) :]
    writer = gguf.GGUFWriter(tmp_path / "vocab.gguf", "bert")
    writer.add_tokenizer_model("bert")
    writer.add_token_list(SPECIALS + [w[2:] if w.startswith("##") else "▁" + w for w in words])
    writer.add_token_types(
        [gguf.TokenType.CONTROL] * len(SPECIALS) + [gguf.TokenType.NORMAL] * len(words)
    )
    writer.add_unk_token_id(1)
    writer.add_bos_token_id(2)
    writer.add_sep_token_id(3)
    if not lowercase:
        writer.add_bool("tokenizer.ggml.normalizer.lowercase", False)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    # The format cannot tell this character from its own mark.
    texts = [text.replace("▁", "") for text in TEXTS[:1000]]
    assert_alike(tmp_path / "vocab.gguf", bert(lowercase=lowercase), texts)


def test_long_runs_take_linear_time(tmp_path):
    bert().save(str(tmp_path / "tokenizer.json"))
    runs = ["A" * 1_000_000, "e" + "\u0302\u0323" * 200_000, "." * 200_000]
    unknown, bare, dots = ask(DRIVER, tmp_path, [{"text": run} for run in runs])
    assert (unknown, bare) == ([1], [vocabulary().index("e")])
    assert dots == [vocabulary().index(".")] * 200_000
