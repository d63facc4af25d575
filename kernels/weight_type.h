// The number formats that weights are stored in. Block layouts are GGUF's, where it has the type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace larder::kernels {

// Their numbers are part of a load plan's hash, so a new one goes last.
enum class WeightType : std::uint8_t {
  kF32,
  kF16,
  kBF16,
  kQ8_0,
  kQ4_0,
  kQ4_K,
  kQ5_K,
  kQ6_K,
  kQ4_1,
  kQ5_0,
  kQ5_1,
  kQ2_K,
  kQ3_K,
  kIQ4_NL,
  kIQ4_XS,
  kIQ3_XXS,
  kIQ3_S,
  kIQ2_XXS,
  kIQ2_XS,
  kIQ2_S,
  kIQ1_S,
  kIQ1_M,
  kMXFP4,
  kF8,  // E4M3, times a scale for each block of rows and columns
  // No file names these three as a tensor's type. Their nibbles are in Q4_0's order.
  kNVFP4,  // an E4M3 scale for each 16 of 32 columns, then E2M1 nibbles; times the matrix's factor
  kInt4,   // nibbles less 8, times an F32 or BF16 scale for each group of a row's columns
  kInt8,   // signed bytes, times the same
  kQ2_0,
  kMXFP8,  // an E8M0 scale, then 32 columns of E4M3
};
inline constexpr std::size_t kWeightTypeCount = static_cast<std::size_t>(WeightType::kMXFP8) + 1;

// What a weight type is multiplied with.
enum class ActivationType : std::uint8_t { kF32, kF32Paired, kInt8Per32, kInt8Per256 };
inline constexpr std::size_t kActivationTypeCount = 4;

struct WeightTypeInfo {
  std::string_view name;      // as its file format spells it: "Q4_K"
  std::size_t block_columns;  // a row must divide into blocks of this many
  std::size_t block_bytes;
  ActivationType activations;
  std::size_t loose_at = 0;   // where a block has the bytes that are left over from whole words
  bool scales_apart = false;  // in every layout
};

const WeightTypeInfo& info(WeightType type);

// Whether its products take int8 activations, on the integer kernels.
bool is_integer(WeightType type);

// Among those that a file can name as a tensor's type.
std::optional<WeightType> find_type(std::string_view name);

// `wanted`, or the nearest type whose blocks divide such a row.
WeightType fitting_type(WeightType wanted, std::size_t columns);

std::size_t row_bytes(WeightType type, std::size_t columns);

}  // namespace larder::kernels
