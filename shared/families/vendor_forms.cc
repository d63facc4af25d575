// FP8, MXFP4 and NVFP4, under the names that their vendors give the scales.
#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "shared/base/units.h"
#include "shared/families/storage_forms.h"

namespace larder::families {
namespace {

using kernels::ScaleGrid;
using kernels::ScaleType;
using kernels::WeightType;

constexpr std::string_view kWeight = ".weight";
constexpr std::string_view kPowers = "F8_E8M0";
constexpr std::string_view kCompressedMxfp4 = "mxfp4-pack-quantized";

std::string deepseek_scales_name(const std::string& name) {
  return name.substr(0, name.size() - (name.ends_with(kWeight) ? kWeight.size() : 0)) + ".scale";
}

// DeepSeek's name for them, or transformers'.
const TensorEntry* find_block_scales(const Taking& taking) {
  const TensorEntry* scales = taking.find(taking.name + "_scale_inv");
  return scales != nullptr ? scales : taking.find(deepseek_scales_name(taking.name));
}

// Qwen3.8's n-gram table has one scale for all its shards.
const TensorEntry* find_table_scale(const Taking& taking) {
  const std::size_t at = taking.name.rfind(".shard_");
  return at == taking.name.npos ? nullptr
                                : taking.find(taking.name.substr(0, at) + ".weight_scale");
}

StoredMatrix take_fp8(const Taking& taking) {
  // GGUF has one scale for a whole matrix, under DeepSeek's name for them.
  const bool is_gguf = taking.checkpoint.format == checkpoint::Format::kGguf;
  if ((!taking.quantization.fp8 && !is_gguf) || taking.shape.size() < 2) {
    taking.refuse(
        taking.numbers,
        "has type F8_E4M3, which is supported only in matrices, with a weight_block_size");
  }
  taking.claim(taking.numbers, taking.shape);
  ScaleGrid grid = taking.quantization.fp8.value_or(ScaleGrid{});
  const TensorEntry* found = find_block_scales(taking);
  if (found == nullptr || is_gguf) {
    found = is_gguf ? &taking.require(deepseek_scales_name(taking.name)) : find_table_scale(taking);
    grid.block_rows = taking.rows();
    grid.block_columns = base::round_up(taking.columns(), 32);
  } else if (found->second.shape == taking.in_blocks(1, grid.block_columns)) {
    grid.block_rows = 1;  // as in DeepSeek's tables, which are read by row
  }
  const TensorEntry& scales =
      found != nullptr ? *found : taking.require(taking.name + "_scale_inv");
  const Shape blocks = taking.in_blocks(grid.block_rows, grid.block_columns);
  if (scales.second.type_name == kPowers) {
    grid.type = ScaleType::kE8M0;
    taking.claim_bytes(scales, blocks, kPowers);
  } else if (scales.second.type == WeightType::kF32 || scales.second.type == WeightType::kBF16) {
    grid.type = scales.second.type == WeightType::kF32 ? ScaleType::kF32 : ScaleType::kBF16;
    taking.claim(scales, blocks);
  } else {
    taking.refuse(scales, fmt::format("has type {:.40}, but scales must be F32, BF16 or {}",
                                      scales.second.type_name, kPowers));
  }
  return {.type = WeightType::kF8,
          .range = taking.numbers.second.range,
          .scales = scales.second.range,
          .grid = grid};
}

StoredMatrix take_fp4(const Taking& taking, WeightType type, const Shape& of_numbers,
                      std::string_view number_type, const TensorEntry& scales,
                      std::string_view scale_type) {
  const ScaleGrid grid = kernels::split_grid(type);
  taking.require_groups(kernels::info(type).block_columns);
  taking.claim_bytes(scales, taking.in_blocks(1, grid.block_columns), scale_type);
  taking.claim_bytes(taking.numbers, of_numbers, number_type);
  return {.type = type,
          .range = taking.numbers.second.range,
          .layout = kernels::Layout::kSplit,
          .scales = scales.second.range,
          .grid = grid};
}

StoredMatrix take_gpt_oss_mxfp4(const Taking& taking) {
  Shape of_numbers = taking.in_blocks(1, 32);
  of_numbers.push_back(16);
  return take_fp4(taking, WeightType::kMXFP4, of_numbers, "U8",
                  taking.require(taking.name + "_scales"), "U8");
}

// The same tensors hold NVFP4 and integers too, so only the settings say what they are.
StoredMatrix take_compressed_mxfp4(const Taking& taking) {
  if (!taking.quantization.packs_mxfp4) {
    taking.refuse(taking.numbers, fmt::format("is packed, but no quantization_config gives its "
                                              "format as {}",
                                              kCompressedMxfp4));
  }
  return take_fp4(taking, WeightType::kMXFP4, taking.in_blocks(1, 2), "U8",
                  taking.require(taking.name + "_scale"), "U8");
}

StoredMatrix take_nvfp4(const Taking& taking, const TensorEntry& factors) {
  StoredMatrix matrix = take_fp4(taking, WeightType::kNVFP4, taking.in_blocks(1, 2), "U8",
                                 taking.require(taking.name + ".scale"), "F8_E4M3");
  taking.claim(factors, {taking.count()});
  if (factors.second.type != WeightType::kF32) taking.refuse(factors, "must have type F32");
  std::vector<float> values(taking.count());
  std::memcpy(values.data(), read_range(taking.checkpoint, factors.second.range).data(),
              factors.second.range.bytes);
  for (const float value : values) {
    if (!std::isfinite(value)) taking.refuse(factors, fmt::format("holds {}", value));
  }
  matrix.grid.factor = values.front();
  matrix.factors = std::make_shared<const std::vector<float>>(std::move(values));
  // Activations are not rounded to FP4 here, so their range is not needed.
  for (const char* unused : {".input_amax", ".original_shape"})
    taking.taken.insert(taking.find(taking.name + unused));
  return matrix;
}

ScaleGrid read_blocks(const checkpoint::Keys& quantization) {
  const std::vector<std::uint32_t> block = quantization.indices("weight_block_size");
  if (block.size() != 2 || block[0] == 0 || block[1] == 0 || block[1] % 32 != 0) {
    quantization.refuse("weight_block_size",
                        "fp8 needs blocks of some rows and a multiple of 32 columns");
  }
  return {.block_rows = block[0], .block_columns = block[1]};
}

}  // namespace

void read_quantization(const checkpoint::Keys& settings, Quantization& into) {
  for (const char* key : {"quantization_config", "quantization"}) {
    const auto quantization = settings.object(key);
    if (!quantization) continue;
    const std::optional<std::string> method = quantization->text("quant_method");
    if (method == "fp8") {
      into.fp8 = read_blocks(*quantization);
    } else if (method == "compressed-tensors" && quantization->text("format") == kCompressedMxfp4) {
      into.packs_mxfp4 = true;
    } else if (method != "mxfp4" && quantization->text("quant_algo") != "NVFP4" &&
               !into.is_container) {
      quantization->refuse("quant_method",
                           "in safetensors only FP8, MXFP4 and NVFP4 are "
                           "supported; use a GGUF file, or the BF16 release");
    }
  }
}

std::vector<std::string> vendor_companions(const std::string& name) {
  std::vector<std::string> names{deepseek_scales_name(name)};
  for (const char* suffix :
       {"_scale_inv", "_scale", "_scales", ".scale", ".scale2", ".input_amax", ".original_shape"}) {
    names.push_back(name + suffix);
  }
  return names;
}

std::optional<StoredMatrix> take_vendor_form(const Taking& taking) {
  const auto& [name, tensor] = taking.numbers;
  if (name.ends_with(kBlocksSuffix)) return take_gpt_oss_mxfp4(taking);
  if (name.ends_with(kPackedSuffix)) return take_compressed_mxfp4(taking);
  if (tensor.type == WeightType::kF8) return take_fp8(taking);
  if (tensor.type) return std::nullopt;
  if (const TensorEntry* factors = taking.find(name + ".scale2"))
    return take_nvfp4(taking, *factors);
  if (const TensorEntry* scales = find_block_scales(taking);
      scales != nullptr && tensor.type_name == "I8")
    return take_fp4(taking, WeightType::kMXFP4, taking.in_blocks(1, 2), "I8", *scales, kPowers);
  return std::nullopt;
}

}  // namespace larder::families
