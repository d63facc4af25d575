#include "shared/checkpoint/projectors.h"

#include <gmock/gmock.h>

namespace larder::checkpoint {
namespace {

using Paths = std::vector<std::string>;

// For the first of the files. One that is not sure ends in a question mark.
Paths projectors_among(const Paths& paths) {
  FileSizes files;
  for (const std::string& path : paths) files[path] = 1024;
  Paths found;
  for (const Projector& each : find_projectors(files, paths.front()))
    found.push_back(each.path.string() + (each.is_sure ? "" : "?"));
  return found;
}

TEST(Projectors, HaveThePublishersNames) {
  for (const std::string name :
       {"mmproj-F16.gguf", "mmproj-model-f16.gguf", "Qwen3.5-9B.mmproj-Q8_0.gguf", "MMPROJ.GGUF",
        "mmproj-Qwen_Qwen3.5-9B-bf16.gguf", "qwen3_5-9b-mmproj.gguf"}) {
    EXPECT_EQ(projectors_among({"Qwen3.5-9B-UD-Q4_K_XL.gguf", "Qwen3.5-9B.i1-IQ2_M.gguf",
                                "mtp-Qwen3.5-9B.gguf", "imatrix.gguf", name}),
              Paths{name});
  }
}

TEST(Projectors, ComeByNameThenFolderThenPrecision) {
  const Paths order = {"mmproj-m-Q8_0.gguf", "Q8_0/mmproj-F32.gguf", "mmproj-BF16.gguf",
                       "mmproj-F16.gguf",    "mmproj-F32.gguf",      "mmproj-Q8_0.gguf"};
  Paths paths = {"Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"};
  paths.insert(paths.end(), order.begin(), order.end());
  EXPECT_EQ(projectors_among(paths), order);
}

TEST(Projectors, LieOneUpOnlyFromAQuantizationsFolder) {
  EXPECT_EQ(projectors_among({"m-UD-Q2_K_XL/m.gguf", "mmproj.gguf"}), Paths{"mmproj.gguf"});
  EXPECT_EQ(projectors_among({"mine/m.gguf", "mmproj.gguf"}), Paths{});
  EXPECT_EQ(projectors_among({"Q8_0/m.gguf", "BF16/mmproj.gguf"}), Paths{});
}

TEST(Projectors, AreNeverAnotherModels) {
  EXPECT_EQ(projectors_among({"a-9B.gguf", "a-9B-tuned.gguf", "mmproj-a-9B-tuned.gguf"}), Paths{});
  EXPECT_EQ(projectors_among({"a-9B-tuned.gguf", "a-9B.gguf", "mmproj-a-9B.gguf"}), Paths{});
  EXPECT_EQ(projectors_among({"a-9B.gguf", "a-2B.gguf", "mmproj-2B.gguf"}), Paths{});
  EXPECT_EQ(projectors_among({"a.gguf", "b-Q8_0/b.gguf", "mmproj.gguf"}), Paths{"mmproj.gguf?"});
  EXPECT_EQ(projectors_among({"a.gguf", "b.gguf", "mmproj-a.gguf", "mmproj-b.gguf"}),
            Paths{"mmproj-a.gguf"});
}

}  // namespace
}  // namespace larder::checkpoint
