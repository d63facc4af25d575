#include <gmock/gmock.h>

#include "services/cli/hub/file_choice.h"
#include "services/cli/hub/ollama.h"

namespace larder::cli {
namespace {

using checkpoint::FileSizes;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using Files = std::vector<std::string>;

constexpr std::uint64_t kMB = 1'000'000;

FileSizes alike(const Files& names) {
  FileSizes files;
  for (const std::string& name : names) files[name] = 1024;
  return files;
}

Files choose(const std::string& name, const FileSizes& files) {
  return choose_files(parse_hub_name(name).value(), files, nullptr).files;
}

std::string refusal(const std::string& name, const FileSizes& files) try {
  return "it chose " + choose(name, files).front();
} catch (const NoSuchModel& error) {
  return error.what();
}

TEST(HubName, TakesWhatPeoplePaste) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"o/r-1.5_b/", "", ""},
      {" o/r-1.5_b:Q4_K_M\r\n", "Q4_K_M", ""},
      {"o/r-1.5_b:latest", "", ""},
      {"hf.co/o/r-1.5_b:UD-Q4_K_XL", "UD-Q4_K_XL", ""},
      {"HuggingFace.co/o/r-1.5_b:LATEST", "", ""},
      {"hf://o/r-1.5_b", "", ""},
      {"https://www.huggingface.co/o/r-1.5_b/?local-app=ollama#usage", "", ""},
      {"https://huggingface.co/o/r-1.5_b/discussions/3", "", ""},
      {"https://huggingface.co/o/r-1.5_b/tree/main", "", ""},
      {"https://huggingface.co/o/r-1.5_b/tree/main/Q8_0/", "", "Q8_0/"},
      {"https://huggingface.co/o/r-1.5_b/blob/main/config.json", "", ""},
      {"http://hf.co/o/r-1.5_b/resolve/main/a/m%2B.gguf?download=true", "", "a/m+.gguf"},
      {"https://huggingface.co/o/r-1.5_b?a=b&show_file_info=a%2Fm.gguf", "", "a/m.gguf"}};
  for (const auto& [text, tag, path] : cases) {
    const HubName name = parse_hub_name(text).value_or(HubName());
    EXPECT_EQ((Files{name.repo, name.quantization, name.path, name.revision}),
              (Files{"o/r-1.5_b", tag, path, "main"}))
        << text;
  }
  EXPECT_EQ(parse_hub_name("hf.co/o/r/tree/refs%2Fpr%2F1").value().revision, "refs/pr/1");
}

TEST(HubName, TakesOnlyWhatTheHubAllows) {
  for (const char* text :
       {"", "repo", "/repo", "a/b/c", "../repo", "./repo", "a--b/c", "a/b..c", "a/b:", "a/b:c/../d",
        "a/b?x", "a b/c", "hf.co/a", "hf.co/../b", "https://example.com/a/b",
        "https://huggingface.co.example.com/a/b", "https://huggingface.co/datasets/a/b"}) {
    EXPECT_FALSE(parse_hub_name(text)) << text;
  }
}

TEST(OllamaName, HasOllamasDefaults) {
  const std::pair<const char*, const char*> cases[] = {
      {"qwen3", "qwen3:latest"},
      {"registry.ollama.ai/library/qwen3:30b", "qwen3:30b"},
      {"https://ollama.com/library/qwen3.5:35b/", "qwen3.5:35b"},
      {"me/mine:v1", "me/mine:v1"},
      {"huggingface.co/o/r", "hf.co/o/r:latest"},
      {"host:5000/o/r", "host:5000/o/r:latest"}};
  for (const auto& [text, shown] : cases) EXPECT_EQ(parse_ollama_name(text).value().text(), shown);
  for (const char* text :
       {"", ":a", "a:", "/a", "./a", "../a/b", "a/b/c", "a.b/c/d/e", "a b", "a;b"})
    EXPECT_FALSE(parse_ollama_name(text)) << text;
}

TEST(FileChoice, MatchesAQuantizationAsAWholeWord) {
  const Files split = {"Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf"};
  const FileSizes files =
      alike({"m-Q4_K_M.gguf", "m-Q4_K_M-00001-of-00002.gguf", "m-UD-Q4_K_M.gguf", "m-Q4_K.gguf",
             "m-UD-Q2_K_XL.gguf", "m.BF16.gguf", "m-f16.GGUF", "mmproj-F16.gguf", split[0],
             split[1], "Q6_K/m-00002-of-00002.gguf"});
  const std::pair<const char*, Files> cases[] = {
      {"o/r", {"m-Q4_K_M.gguf"}},
      {"o/r:q4_k_m", {"m-Q4_K_M.gguf"}},
      {"o/r:UD-Q4_K_M", {"m-UD-Q4_K_M.gguf"}},
      {"o/r:Q4_K", {"m-Q4_K.gguf"}},
      {"o/r:Q2_K_XL", {"m-UD-Q2_K_XL.gguf"}},
      {"o/r:F16", {"m-f16.GGUF"}},
      {"o/r:BF16", {"m.BF16.gguf"}},
      {"o/r:m.BF16.gguf", {"m.BF16.gguf"}},
      {"o/r:mmproj-F16", {"mmproj-F16.gguf"}},
      {"o/r:Q8_0", split},
      {"hf.co/o/r/tree/main/Q8_0", split},
      {"hf.co/o/r/blob/main/Q8_0/m-00002-of-00002.gguf", split}};
  for (const auto& [name, wanted] : cases) EXPECT_EQ(choose(name, files), wanted) << name;

  EXPECT_THAT(refusal("o/r:Q2_K", files), HasSubstr("m-f16"));
  EXPECT_THAT(refusal("o/r:Q6_K", files), HasSubstr("has no Q6_K/m-00001-of-00002.gguf"));
  EXPECT_THAT(refusal("hf.co/o/r/tree/main/Q8", files), HasSubstr("no GGUF model at Q8/"));
  EXPECT_EQ(choose("o/r", alike({"only.gguf", "README.md"})), Files{"only.gguf"});
}

TEST(FileChoice, PassesOverWhatLiesBesideAModel) {
  for (const std::string other :
       {"mtp-m-Q4_K_M.gguf", "eagle3-m-Q4_K_M.gguf", "DFlash-m-Q4_K_M.gguf",
        "a/dspark-m-Q4_K_M.gguf", "mmproj-Q4_K_M.gguf", "m.mmproj-Q4_K_M.gguf", "imatrix.gguf",
        "imatrix_unsloth.gguf", "m.imatrix.gguf", "org_m-imatrix.gguf", "._m-Q4_K_M.gguf"}) {
    for (const std::string model : {"m-UD-Q4_K_XL.gguf", "m-Q4_K_M.gguf"})
      EXPECT_EQ(choose("o/r", alike({model, other})), Files{model}) << other;
    EXPECT_THAT(refusal("o/r:Q4_K_M", alike({"m-Q8_0.gguf", other})), HasSubstr("has no Q4_K_M"));
  }
  EXPECT_THAT(refusal("o/r:Q2_K", alike({"m.gguf", "mtp-m.gguf"})),
              HasSubstr("mtp-m.gguf (a draft head)"));
}

TEST(FileChoice, TellsAHeadFromAModelThatHasOneBySize) {
  const FileSizes files = {{"m-BF16.gguf", 54'000 * kMB},
                           {"m-IQ1_S-mtp.gguf", 6'000 * kMB},
                           {"m-Q2_K-imatrix.gguf", 10'000 * kMB},
                           {"m-DFlash2-IQ4_XS.gguf", 1'000 * kMB},
                           {"MTP/m-BF16-MTP.gguf", 900 * kMB}};
  EXPECT_EQ(choose("o/r:IQ1_S", files), Files{"m-IQ1_S-mtp.gguf"});
  EXPECT_EQ(choose("o/r:Q2_K", files), Files{"m-Q2_K-imatrix.gguf"});
  EXPECT_THAT(refusal("o/r:IQ4_XS", files), HasSubstr("MTP/m-BF16-MTP.gguf (a draft head)"));
  EXPECT_EQ(choose("o/r", alike({"m-MTP-Q4_K_M.gguf", "m-MTP-Q8_0.gguf"})),
            Files{"m-MTP-Q4_K_M.gguf"});
}

TEST(FileChoice, ListsTagsThatEachChooseTheirModel) {
  const Files names = {"a-Q8_0.gguf", "b-Q8_0.gguf",    "old/a-Q8_0.gguf", "a.i1-IQ2_M.gguf",
                       "a-Q6_K.gguf", "a-UD-Q6_K.gguf", "c+ (new).gguf",   "F16/a.gguf"};
  const FileSizes files = alike(names);
  for (const checkpoint::GgufEntry& entry : checkpoint::find_ggufs(files)) {
    const std::string line = list_tags({&entry, 1}, files).substr(3);
    EXPECT_EQ(choose("o/r:" + line.substr(0, line.find(' ')), files), Files{entry.path}) << line;
  }
  EXPECT_EQ(refusal("o/r:Q8_0", {{"a-Q8_0.gguf", 3072},
                                 {"b-Q8_0-00001-of-00002.gguf", 1024},
                                 {"b-Q8_0-00002-of-00002.gguf", 1024}}),
            "o/r has more than one Q8_0 model; name one of these as o/r:TAG\n"
            "  b-Q8_0    2.0 KiB  b-Q8_0-*-of-00002.gguf\n"
            "  a-Q8_0    3.0 KiB  a-Q8_0.gguf");
}

TEST(FileChoice, SaysWhatARepositoryHasInPlaceOfAModel) {
  EXPECT_THAT(refusal("o/r", alike({"adapter_config.json", "adapter_model.safetensors"})),
              AllOf(HasSubstr("LoRA adapter"), HasSubstr("merged")));
  EXPECT_THAT(refusal("o/r", alike({"model.onnx"})),
              AllOf(HasSubstr("1.0 KiB  model.onnx"), Not(HasSubstr("LoRA"))));
  EXPECT_THAT(refusal("o/r:Q8_0", alike({"model.safetensors"})), HasSubstr("name it as o/r for"));
  EXPECT_THAT(refusal("o/r:Q8_0", alike({"m.Q2_K.gguf", "m.Q8_0.gguf.part1of2"})),
              HasSubstr("`cat`: Q8_0"));
}

}  // namespace
}  // namespace larder::cli
