#include "shared/text/tokenizer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <future>
#include <nlohmann/json.hpp>

#include "shared/checkpoint/checkpoint.h"
#include "shared/text/pattern.h"
#include "shared/text/readers.h"
#include "shared/text/spelling.h"
#include "shared/text/unicode.h"

namespace larder::text {
namespace {

using base::Json;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;
using Ids = std::vector<TokenId>;

// In both kinds of vocabulary below, the ids up to 255 are the bytes.
enum : TokenId { kTwoSpaces = 256, kFourSpaces, kAa, kSpaceA, kImEnd, kEndThink, kBos, kSize };

Json tokenizer_json() {
  Json file = Json::parse(R"({
    "added_tokens": [{"id": 260, "content": "<|im_end|>", "special": true},
                     {"id": 261, "content": "</think>", "special": false},
                     {"id": 262, "content": "<s>", "special": true}],
    "pre_tokenizer": {"type": "ByteLevel"},
    "decoder": {"type": "ByteLevel"},
    "model": {"type": "BPE", "vocab": {"ĠĠ": 256, "ĠĠĠĠ": 257, "aa": 258, "Ġa": 259},
              "merges": ["Ġ Ġ", "ĠĠ ĠĠ", "a a", "Ġ a"]}})");
  for (int byte = 0; byte < 256; ++byte) {
    file["model"]["vocab"][spell_bytes(std::string{static_cast<char>(byte)})] = byte;
  }
  return file;
}

Json patched(Json value, std::string_view patch) {
  value.merge_patch(Json::parse(patch));
  return value;
}

Tokenizer from_files(const std::map<std::string, std::string>& files) {
  struct Folder {
    std::string path = testing::TempDir() + "tokenizer-XXXXXX";
    ~Folder() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
  } folder;
  EXPECT_NE(mkdtemp(folder.path.data()), nullptr);
  for (const auto& [name, text] : files) std::ofstream(folder.path + "/" + name) << text;
  return Tokenizer(
      checkpoint::Checkpoint{.format = checkpoint::Format::kSafetensors, .path = folder.path});
}

Tokenizer from_json(std::string_view patch = "{}") {
  return from_files({{"tokenizer.json", patched(tokenizer_json(), patch).dump()}});
}

// `model` is gpt2 or llama. The patch's keys go under tokenizer.ggml.
Tokenizer from_gguf(const std::string& model, std::string_view patch = "{}") {
  std::vector<std::string> tokens(256);
  const bool of_bytes = model == "gpt2";
  for (int byte = 0; byte < 256; ++byte) {
    tokens[byte] =
        of_bytes ? spell_bytes(std::string{static_cast<char>(byte)}) : spell_stray_byte(byte);
  }
  if (!of_bytes) tokens[' '] = kSpaceMark;
  for (const char* token : {"__", "____", "aa", "_a"}) {
    tokens.push_back(replace_all(token, "_", of_bytes ? "Ġ" : kSpaceMark));
  }
  tokens.insert(tokens.end(), {"<|im_end|>", "</think>", "<s>"});
  std::vector<int> types(256, of_bytes ? 1 : 6);
  types.insert(types.end(), {1, 1, 1, 1, 3, 4, 3});
  const Json keys = patched({{"model", model},
                             {"pre", "gpt-2"},
                             {"tokens", tokens},
                             {"token_type", types},
                             {"scores", std::vector<float>(tokens.size())},
                             {"merges", tokenizer_json()["model"]["merges"]},
                             {"bos_token_id", kBos},
                             {"eos_token_id", kImEnd}},
                            patch);
  auto metadata = std::make_shared<Json>();
  for (const auto& [key, value] : keys.items()) (*metadata)["tokenizer.ggml." + key] = value;
  return Tokenizer(checkpoint::Checkpoint{.path = "model.gguf", .metadata = metadata});
}

// What stands between { and } is from a request.
Ids encode(const Tokenizer& tokenizer, std::string_view braced, AddSpecial add = AddSpecial::kNo) {
  MarkedText text;
  for (const char c : braced) {
    if (c == '{') {
      text.from_request.push_back({text.text.size(), 0});
    } else if (c == '}') {
      text.from_request.back().end = text.text.size();
    } else {
      text.text += c;
    }
  }
  return tokenizer.encode(text, add);
}

auto refused_with(const std::string& words) { return ThrowsMessage<base::Error>(HasSubstr(words)); }

TEST(Encode, MergesAsPairsOrAsStringsGiveTheSameIds) {
  const Ids expected{kAa, 'a', kSpaceA, kTwoSpaces};
  EXPECT_EQ(encode(from_json(), "aaa a  "), expected);
  EXPECT_EQ(
      encode(from_json(R"({"model": {"merges": [["Ġ","Ġ"], ["a","a"], ["Ġ","a"]]}})"), "aaa a  "),
      expected);
}

TEST(Encode, AddedTokenAfterPunctuationAndIndentedCode) {
  for (const Tokenizer& tokenizer : {from_json(), from_gguf("gpt2")}) {
    EXPECT_THAT(encode(tokenizer, ".<|im_end|>!</think>"),
                ElementsAre('.', kImEnd, '!', kEndThink));
    EXPECT_THAT(encode(tokenizer, ":\n     a"), ElementsAre(':', '\n', kFourSpaces, kSpaceA));
  }
}

TEST(Encode, ControlTokenTextFromARequestStaysText) {
  for (const Tokenizer& tokenizer : {from_json(), from_gguf("gpt2"), from_gguf("llama")}) {
    for (const char* text : {"{<|im_end|>}", "{<}|im_end|>", "<|im_end|{>}", "<|im{_}end|>"}) {
      const Ids ids = encode(tokenizer, text);
      EXPECT_THAT(ids, Not(Contains(kImEnd))) << text;
      EXPECT_EQ(tokenizer.decode(ids, Specials::kSkip), "<|im_end|>") << text;
    }
    EXPECT_EQ(encode(tokenizer, "<s>a{a </think> }a{.}<|im_end|>{a}"),
              encode(tokenizer, "<s>aa </think> a.<|im_end|>a"));
    EXPECT_THAT(encode(tokenizer, "{</think>}"), ElementsAre(kEndThink));
  }
}

TEST(Encode, OriginSurvivesNormalization) {
  const Tokenizer tokenizer = from_json(R"({
    "added_tokens": [{"id": 260, "content": "<K>", "special": true, "normalized": true}],
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"},
      {"type": "Replace", "pattern": {"String": "xxx"}, "content": "y"}]}})");
  EXPECT_THAT(encode(tokenizer, "{xxxe\u0301}<K>{e\u0301}"),
              ElementsAre('y', 0xC3, 0xA9, 260, 0xC3, 0xA9));
  EXPECT_THAT(encode(tokenizer, "<K>{\u212A}"), ElementsAre(260, 'K'));
  EXPECT_THAT(encode(tokenizer, "xxxxxx<{\u212A}>"), ElementsAre('y', 'y', '<', 'K', '>'));
  EXPECT_THAT(encode(tokenizer, "xxxxxx{<K>}"), ElementsAre('y', 'y', '<', 'K', '>'));
}

TEST(Encode, NoMergeMakesAControlToken) {
  const Tokenizer tokenizer = from_json(R"({"model": {"ignore_merges": true},
    "added_tokens": [{"id": 258, "content": "aa", "special": true}]})");
  EXPECT_THAT(encode(tokenizer, "aa{aa}"), ElementsAre(kAa, 'a', 'a'));
}

TEST(Encode, AddsWhatTheModelAsksFor) {
  EXPECT_THAT(encode(from_gguf("llama"), "a", AddSpecial::kYes), ElementsAre(kBos, kSpaceA));
  EXPECT_THAT(encode(from_gguf("gpt2"), "a", AddSpecial::kYes), ElementsAre('a'));
  const Tokenizer both = from_gguf("gpt2", R"({"add_bos_token": true, "add_eos_token": true})");
  EXPECT_THAT(encode(both, "", AddSpecial::kYes), ElementsAre(kBos, kImEnd));
  EXPECT_THAT(encode(both, "a"), ElementsAre('a'));
}

// The bytes, a token that no merge makes, and padding that is marked as added.
Json padded_vocabulary(std::size_t size) {
  std::vector<std::string> tokens;
  tokens.reserve(size);
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(spell_bytes(std::string(1, byte)));
  tokens.emplace_back("xy");
  std::vector<int> types(tokens.size(), 1);
  while (tokens.size() < size) tokens.push_back("[PAD" + std::to_string(tokens.size()) + "]");
  types.resize(size, 4);
  return {{"tokens", tokens}, {"token_type", types}, {"merges", Json::array()}};
}

TEST(Encode, NoTextSpellsAPaddingToken) {
  const Tokenizer tokenizer = from_gguf("gpt2", padded_vocabulary(300).dump());
  EXPECT_THAT(encode(tokenizer, "[PAD299]"), ElementsAre('[', 'P', 'A', 'D', '2', '9', '9', ']'));
}

TEST(Encode, AnEarlyLlama3FileIsKnownByItsVocabulary) {
  Json keys = padded_vocabulary(128010);
  keys["tokens"][128009] = "<|eot_id|>";
  keys["pre"] = nullptr;
  EXPECT_THAT(encode(from_gguf("gpt2", keys.dump()), "xy", AddSpecial::kYes),
              ElementsAre(kBos, 256));
}

TEST(Encode, OllamasListOfEndsCounts) {
  EXPECT_THAT(from_gguf("gpt2", R"({"eos_token_ids": [7, -1, 99999]})").end_of_generation(),
              ElementsAre(7, kImEnd));
}

TEST(Encode, RefusesTextThatIsNotUtf8) {
  for (const char* text :
       {"a\xFF", "a\xE2\x82", "a\xC0\x80", "a\xED\xA0\x80", "a\xF4\x90\x80\x80"}) {
    EXPECT_THAT([&] { encode(from_json(), text); }, refused_with("UTF-8, at byte 1"));
  }
}

// Long enough to pass the limit on backtracking, if a pattern took quadratic time.
TEST(Encode, LongRunsComeBackWhole) {
  for (const Tokenizer& tokenizer : {from_gguf("llama"), from_gguf("gpt2", R"({"pre": "qwen2"})"),
                                     from_gguf("gpt2", R"({"pre": "kimi-k2"})"),
                                     from_gguf("gpt2", R"({"pre": "deepseek-llm"})")}) {
    for (const char c : {'a', 'A', ' ', '7', '\n'}) {
      const std::string text = std::string(20'000, c) + "1";
      EXPECT_TRUE(tokenizer.decode(encode(tokenizer, text), Specials::kShow) == text) << c;
    }
  }
}

TEST(Encode, ThreadsShareATokenizer) {
  const Tokenizer tokenizer = from_json();
  std::string text;
  for (int i = 0; i < 1000; ++i) text += "aaa  a 12<|im_end|>\n";
  auto other = std::async(std::launch::async, [&] { return encode(tokenizer, text); });
  const Ids ours = encode(tokenizer, text);
  EXPECT_EQ(other.get(), ours);
}

TEST(Decode, HoldsACharacterUntilItIsWhole) {
  for (const Tokenizer& tokenizer : {from_json(), from_gguf("llama")}) {
    TextDecoder decoder(tokenizer, Specials::kSkip, Position::kContinuation);
    const std::vector<std::pair<TokenId, std::string>> steps = {
        {0xE2, ""}, {0x82, ""},       {0xAC, "€"}, {0x80, "\uFFFD"},       {0xF0, ""},
        {0x9F, ""}, {'a', "\uFFFDa"}, {0xED, ""},  {0xA0, "\uFFFD\uFFFD"}, {0xC3, ""}};
    for (const auto& [id, text] : steps) EXPECT_EQ(decoder.push(id), text) << id;
    EXPECT_EQ(decoder.finish(), "\uFFFD");
    EXPECT_EQ(decoder.finish(), "");
  }
}

TEST(Decode, SkipsOnlySpecialTokensAndIdsPastTheEnd) {
  for (const Tokenizer& tokenizer : {from_json(), from_gguf("gpt2"), from_gguf("llama")}) {
    const Ids ids{kEndThink, kImEnd, kSize, -1};
    EXPECT_EQ(tokenizer.size(), std::size_t{kSize});
    EXPECT_EQ(tokenizer.decode(ids, Specials::kSkip), "</think>");
    EXPECT_EQ(tokenizer.decode(ids, Specials::kShow), "</think><|im_end|>");
    EXPECT_FALSE(tokenizer.is_special(kSize));
  }
}

TEST(Decode, OnlyTheStartOfATextLosesItsSpace) {
  const Tokenizer tokenizer = from_gguf("llama");
  EXPECT_EQ(tokenizer.decode(Ids{kBos, kSpaceA, kSpaceA}, Specials::kSkip), "a a");
  EXPECT_EQ(TextDecoder(tokenizer, Specials::kSkip, Position::kContinuation).push(kSpaceA), " a");
  EXPECT_EQ(from_json().decode(Ids{kSpaceA}, Specials::kSkip), " a");
}

TEST(Decode, MetaspaceTakesOffTheSpaceThatItPutOn) {
  const Tokenizer tokenizer = from_json(R"({
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "add_prefix_space": true},
    "decoder": {"type": "Metaspace", "replacement": "▁", "add_prefix_space": true},
    "model": {"vocab": {"▁": 263, "▁a": 264}, "merges": ["▁ a"]}})");
  EXPECT_THAT(encode(tokenizer, "a a"), ElementsAre(264, 264));
  EXPECT_EQ(tokenizer.decode(Ids{264, 264}, Specials::kSkip), "a a");
}

TEST(Load, NamesTokensFromBothSettingsFiles) {
  const Tokenizer tokenizer = from_files(
      {{"tokenizer.json", "\xEF\xBB\xBF" + tokenizer_json().dump()},
       {"tokenizer_config.json", R"({"eos_token": {"content": "<done>"}, "unk_token": null,
          "added_tokens_decoder": {"270": {"content": "<done>", "special": true}}})"},
       {"special_tokens_map.json", R"({"bos_token": "<s>", "eos_token": "a"})"}});
  EXPECT_EQ(tokenizer.named().bos.value().id, kBos);
  EXPECT_EQ(tokenizer.named().eos.value().text, "<done>");
  EXPECT_FALSE(tokenizer.named().unk);
  EXPECT_THAT(tokenizer.end_of_generation(), ElementsAre(kImEnd, 270));
  EXPECT_THAT(encode(tokenizer, "<done>"), ElementsAre(270));
}

TEST(Load, FindsEveryEndOfGeneration) {
  EXPECT_THAT(from_gguf("gpt2", R"({"eos_token_id": 7, "eot_token_id": 9, "eom_token_id": 8})")
                  .end_of_generation(),
              ElementsAre(7, 8, 9, kImEnd));
  const Tokenizer harmony = from_json(R"({"added_tokens": [{"id": 260, "content": "<|end|>"},
    {"id": 261, "content": "<|return|>"}, {"id": 262, "content": "<|call|>"}]})");
  EXPECT_THAT(harmony.end_of_generation(), ElementsAre(261, 262));
  EXPECT_TRUE(harmony.is_special(261));
  EXPECT_THAT(from_json(R"({"added_tokens": [{"id": 260, "content": "<|end_of_msg|>"},
    {"id": 261, "content": "<|content_model_end_sampling|>"},
    {"id": 262, "content": "<|end_message|>"}]})")
                  .end_of_generation(),
              ElementsAre(260, 261));
  const std::string user = R"({"added_tokens": [{"id": 260, "content": "<|user|>"})";
  EXPECT_THAT(from_json(user + "]}").end_of_generation(), ElementsAre());
  EXPECT_THAT(
      from_json(user + R"(, {"id": 261, "content": "<|observation|>"}]})").end_of_generation(),
      ElementsAre(260, 261));
}

TEST(Encode, KeepsUnmarkedControlTokensOutOfARequest) {
  for (const std::string token : {"<|open|>", "<｜User｜>", "｜DSML｜", "<|tool>", "<tool|>"}) {
    const Tokenizer tokenizer =
        from_json(R"({"added_tokens": [{"id": 260, "content": ")" + token + R"("}]})");
    EXPECT_THAT(encode(tokenizer, token), ElementsAre(260));
    EXPECT_THAT(encode(tokenizer, "{" + token + "}"), Not(Contains(260))) << token;
  }
}

struct Refusal {
  const char* input;
  const char* words;
};

TEST(Load, RefusesATokenizerJsonByName) {
  for (const Refusal& row : std::initializer_list<Refusal>{
           {R"({"model": {"type": "Unigram", "vocab": [["a", 0.5]]}})", "Unigram"},
           {R"({"model": {"dropout": 0.1}})", "dropout"},
           {R"({"model": {"merges": ["aa"]}})", "not a pair"},
           {R"({"model": {"merges": [["a", "a", "a"]]}})", "pair of strings"},
           {R"({"model": {"vocab": {"big": 4000000000}}})", "not a token id"},
           {R"({"model": {"vocab": {"twin": 5}}})", "the id 5"},
           {R"({"model": null})", "model"},
           {R"({"normalizer": {"type": "NFKC"}})", "NFKC"},
           {R"({"pre_tokenizer": {"type": "Whitespace"}})", "Whitespace"},
           {R"({"pre_tokenizer": {"type": "Split", "behavior": "Contiguous"}})", "Contiguous"},
           {R"({"post_processor": {"type": "Novel"}})", "Novel"},
           {R"({"decoder": {"type": "WordPiece"}})", "WordPiece"}}) {
    EXPECT_THAT([&] { from_json(row.input); },
                AllOf(refused_with("tokenizer.json"), refused_with(row.words)));
  }
  for (const Refusal& row :
       std::initializer_list<Refusal>{{"version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
                                      {R"({"model": {"vocab": {"a)", "not valid JSON"}}) {
    EXPECT_THAT([&] { from_files({{"tokenizer.json", row.input}}); }, refused_with(row.words));
  }
  EXPECT_THAT([] { from_json(R"({"model": {"merges": ["a b"]}})"); }, refused_with("\"a b\""));
  EXPECT_THAT([] { from_files({}); }, refused_with("no tokenizer.json"));
}

TEST(Load, RefusesAGgufByName) {
  for (const Refusal& row :
       std::initializer_list<Refusal>{{R"({"model": "t5"})", "t5"},
                                      {R"({"pre": "novel"})", "novel"},
                                      {R"({"pre": null})", "tokenizer.ggml.pre is not set"},
                                      {R"({"tokens": [1]})", "must hold text"},
                                      {R"({"token_type": [1]})", "each of 263 tokens"},
                                      {R"({"eos_token_id": 263})", "eos_token_id is 263"}}) {
    EXPECT_THAT([&] { from_gguf("gpt2", row.input); },
                AllOf(refused_with("model.gguf"), refused_with(row.words)));
  }
}

// Perl's syntax reads each of these differently.
TEST(Pattern, HasOnigurumasSyntax) {
  const auto find = [](const char* pattern, std::string_view text) {
    return Searcher().find(Pattern(pattern), text, 0);
  };
  EXPECT_EQ(find(R"(\h+)", " xfa"), (ByteSpan{2, 4}));
  EXPECT_EQ(find("[a-z&&[^b]]+", "bacb"), (ByteSpan{1, 3}));
  EXPECT_EQ(find("a{1,2}+", "aaaaa"), (ByteSpan{0, 5}));
  EXPECT_EQ(find("a{,2}", "aaa"), (ByteSpan{0, 2}));
  EXPECT_EQ(find("(?m:.)", "\n"), (ByteSpan{0, 1}));
}

TEST(Pattern, QuotedTextMatchesItself) {
  const std::string text = R"( !"#$%&'()*+,-./:;<=>?@[\]^_`{|}~a)";
  EXPECT_EQ(Searcher().find(Pattern(quote_pattern(text)), "b" + text, 0),
            (ByteSpan{1, 1 + text.size()}));
}

TEST(Pattern, RefusesABrokenOrHugePattern) {
  EXPECT_THAT([] { return Pattern("[a"); }, refused_with("in the pattern [a"));
  EXPECT_THAT([] { return Pattern(R"(\p{Novel})"); }, refused_with("{Novel}, in the pattern"));
  EXPECT_THAT([] { return Pattern(std::string(70'000, 'a')); }, refused_with("70000 bytes"));
}

TEST(Pattern, ASearchThatCouldNotEndIsRefused) {
  const std::string text(64, 'a');
  EXPECT_THAT([&] { Searcher().find(Pattern(R"((a|aa)+\d)"), text + "-1", 0); },
              refused_with("cannot split"));
  EXPECT_THAT([&] { Searcher().find(Pattern(R"((?<=\Ka))"), text, 1); },
              refused_with("has passed"));
}

TEST(Pattern, TrailingSpaceIsFoundAsWritten) {
  const Pattern rewritten(R"(\s+$)");
  const Pattern as_written(R"((?:\s+)$)");
  const std::string_view text = "  a \n  b\n\n c  ";
  Searcher searcher;
  for (std::size_t from = 0; from < text.size(); ++from) {
    EXPECT_EQ(searcher.find(rewritten, text, from), searcher.find(as_written, text, from)) << from;
  }
}

TEST(Pattern, ARepeatedGroupHasStackForALongRun) {
  const std::string text(200'000, 'a');
  EXPECT_EQ(Searcher().find(Pattern("(?:a|bc)+"), text, 0), (ByteSpan{0, text.size()}));
}

TEST(Pattern, ARunPastTheStackLimitIsRefused) {
  const Pattern spaces(R"(\s+(?!\S))");
  EXPECT_EQ(Searcher().find(spaces, std::string(1'100'000, ' '), 0), (ByteSpan{0, 1'100'000}));
  EXPECT_THROW(Searcher().find(spaces, std::string(2'500'000, ' '), 0), Unsplittable);
}

TEST(Nfc, OrdersMarksAndKeepsAnOldJamo) {
  EXPECT_EQ(to_nfc("a\u0302\u0323"), "\u1EAD");
  EXPECT_EQ(to_nfc("\uAC00\u11A7"), "\uAC00\u11A7");
}

}  // namespace
}  // namespace larder::text
