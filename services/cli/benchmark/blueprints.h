// The settings and tensors of the synthetic models, under llama.cpp's names. Each has a released
// model's widths, but few layers, a small vocabulary, and at most a few gigabytes of experts.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "shared/checkpoint/gguf_header.h"

namespace larder::cli {

inline constexpr std::uint32_t kSyntheticVocabulary = 32768;
inline constexpr auto kSyntheticModels =
    std::to_array<std::string_view>({"qwen3", "qwen3.6", "glm-5.2", "gpt-oss", "deepseek-v4"});

struct Blueprint {
  struct Tensor {
    std::string name;
    std::vector<std::uint64_t> shape;
    float mean = 0;
    float deviation = 0;
    kernels::WeightType type = kernels::WeightType::kF32;
  };

  checkpoint::GgufHeader header;  // without the tensors and the tokenizer
  std::vector<Tensor> tensors;
};

// `model` is an index into kSyntheticModels.
Blueprint draw_blueprint(std::size_t model, std::uint32_t layers);

}  // namespace larder::cli
