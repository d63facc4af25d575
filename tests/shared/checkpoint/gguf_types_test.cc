#include "shared/checkpoint/gguf_types.h"

#include "tests/shared/checkpoint/files.h"

namespace larder::checkpoint {
namespace {

using testing::HasSubstr;

class GgufTypes : public InFolder {
 protected:
  // Of a tensor of 2,048 elements that takes `data`, alone or before another.
  Tensor read(std::uint32_t id, const std::string& data, const std::string& next = {}) const {
    std::vector<GgufTensor> tensors{{"t.weight", {256, 8}, id}};
    if (!next.empty()) tensors.push_back({next, {8}, 0, data.size()});
    const std::string all = data + std::string(next.empty() ? 0 : 32, 'x');
    return open(write("m.gguf", gguf({}, tensors, all))).tensors.at("t.weight");
  }

  static std::string bytes(std::size_t count) { return std::string(count, 'x'); }
};

TEST_F(GgufTypes, AreNamedWithTheirOrigin) {
  for (const auto& [id, name] : {std::pair{35U, "TQ2_0 (llama.cpp's)"},
                                 {33U, "Q4_0_8_8 (withdrawn from llama.cpp)"},
                                 {40U, "NVFP4 (llama.cpp's)"},
                                 {64U, "IQ1_XS (from unsloth's fork of llama.cpp)"},
                                 {65U, "IQ1_XXS (from unsloth's fork of llama.cpp)"},
                                 {66U, "IQ1_XXXS (from unsloth's fork of llama.cpp)"},
                                 {139U, "IQ4_K (ik_llama.cpp's own)"},
                                 {212U, "Q4_K_R4 (ik_llama.cpp's own)"},
                                 {24U, "I8"}}) {
    const Tensor tensor = read(id, bytes(32));
    EXPECT_FALSE(tensor.type) << name;
    EXPECT_EQ(with_origin(tensor.type_name), name);
  }
}

TEST_F(GgufTypes, ThatShareANumberAreToldApartByTheirRoom) {
  using enum kernels::WeightType;
  for (const std::string next : {"", "u.weight"}) {
    EXPECT_EQ(read(43, bytes(2048), next).type, kF8);
    EXPECT_EQ(read(43, bytes(2112), next).type, kMXFP8);
    EXPECT_EQ(read(43, bytes(2112), next).range.bytes, 2112);
    EXPECT_EQ(read(67, bytes(2112), next).type, kMXFP8);
    EXPECT_EQ(read(42, bytes(576), next).type, kQ2_0);
    EXPECT_THAT(read(42, bytes(544), next).type_name, HasSubstr("groups of 128 (from PrismML's"));
    EXPECT_THAT(read(42, bytes(896), next).type_name, HasSubstr("but not its size"));
    EXPECT_FALSE(read(42, bytes(896), next).type);
  }
  EXPECT_EQ(read(43, bytes(2112), "t.scale").type, kF8);
}

TEST_F(GgufTypes, Mxfp8WithItsScalesLastIsNotMisread) {
  std::string rows;
  for (int row = 0; row < 8; ++row) rows += std::string(256, '\xE5') + bytes(8);
  const Tensor tensor = read(43, rows);
  EXPECT_FALSE(tensor.type);
  EXPECT_THAT(tensor.type_name, HasSubstr("MXFP8 in blocks of 256"));
}

TEST_F(GgufTypes, ACutOffFileIsNotTakenForAnotherType) {
  for (const auto& [id, size] : {std::pair{42U, 300}, {43U, 2100}, {43U, 1000}}) {
    EXPECT_THAT(refusal(write("m.gguf", gguf({}, {{"t", {256, 8}, id}}, bytes(size)))),
                HasSubstr("cut off"));
  }
}

}  // namespace
}  // namespace larder::checkpoint
