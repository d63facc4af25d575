#include "kernels/weight_type.h"

#include <array>

namespace larder::kernels {

const WeightTypeInfo& info(WeightType type) {
  static constexpr std::array<WeightTypeInfo, kWeightTypeCount> kTypes{{
      {"F32", 1, 4, ActivationType::kF32},
      {"F16", 1, 2, ActivationType::kF32},
      {"BF16", 1, 2, ActivationType::kF32Paired},
      {"Q8_0", 32, 34, ActivationType::kInt8Per32},
      {"Q4_0", 32, 18, ActivationType::kInt8Per32},
      {"Q4_K", 256, 144, ActivationType::kInt8Per256},
      {"Q5_K", 256, 176, ActivationType::kInt8Per256},
      {"Q6_K", 256, 210, ActivationType::kInt8Per256, 208},
      {"Q4_1", 32, 20, ActivationType::kInt8Per32},
      {"Q5_0", 32, 22, ActivationType::kInt8Per32},
      {"Q5_1", 32, 24, ActivationType::kInt8Per32},
      {"Q2_K", 256, 84, ActivationType::kInt8Per256},
      {"Q3_K", 256, 110, ActivationType::kInt8Per256, 108},
      {"IQ4_NL", 32, 18, ActivationType::kInt8Per32},
      {"IQ4_XS", 256, 136, ActivationType::kInt8Per256},
      {"IQ3_XXS", 256, 98, ActivationType::kInt8Per256},
      {"IQ3_S", 256, 110, ActivationType::kInt8Per256},
      {"IQ2_XXS", 256, 66, ActivationType::kInt8Per256},
      {"IQ2_XS", 256, 74, ActivationType::kInt8Per256},
      {"IQ2_S", 256, 82, ActivationType::kInt8Per256},
      {"IQ1_S", 256, 50, ActivationType::kInt8Per256},
      {"IQ1_M", 256, 56, ActivationType::kInt8Per256},
      {"MXFP4", 32, 17, ActivationType::kInt8Per32},
      {"F8_E4M3", 1, 1, ActivationType::kF32, 0, true},
      {"NVFP4", 32, 18, ActivationType::kInt8Per32},
      {"INT4", 32, 16, ActivationType::kInt8Per32, 0, true},
      {"INT8", 32, 32, ActivationType::kInt8Per32, 0, true},
      {"Q2_0", 64, 18, ActivationType::kInt8Per32},
      {"MXFP8", 32, 33, ActivationType::kF32},
  }};
  return kTypes.at(static_cast<std::size_t>(type));
}

bool is_integer(WeightType type) {
  const ActivationType activations = info(type).activations;
  return activations == ActivationType::kInt8Per32 || activations == ActivationType::kInt8Per256;
}

std::optional<WeightType> find_type(std::string_view name) {
  for (std::size_t i = 0; i < kWeightTypeCount; ++i) {
    const auto type = static_cast<WeightType>(i);
    if (type >= WeightType::kNVFP4 && type <= WeightType::kInt8) continue;
    if (info(type).name == name) return type;
  }
  return std::nullopt;
}

WeightType fitting_type(WeightType wanted, std::size_t columns) {
  const WeightType narrow = wanted == WeightType::kQ4_K ? WeightType::kQ4_0 : WeightType::kQ8_0;
  for (const WeightType type : {wanted, narrow}) {
    if (columns % info(type).block_columns == 0) return type;
  }
  return WeightType::kF32;
}

std::size_t row_bytes(WeightType type, std::size_t columns) {
  return columns / info(type).block_columns * info(type).block_bytes;
}

}  // namespace larder::kernels
