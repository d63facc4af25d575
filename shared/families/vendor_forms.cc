// FP8, MXFP4, NVFP4 and int4, under the names that their vendors give the scales.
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
constexpr std::string_view kCompressedIntegers = "pack-quantized";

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

// Eight columns to a word, the first one lowest, and each with 8 added.
StoredMatrix take_compressed_int4(const Taking& taking, std::uint32_t group_columns) {
  const checkpoint::Tensor& words = taking.numbers.second;
  taking.require_groups(kernels::info(WeightType::kInt4).block_columns);
  taking.claim(taking.numbers, taking.in_blocks(1, 8));
  if (words.type_name != "I32" ||
      words.range.bytes != taking.count() * taking.rows() * taking.columns() / 2) {
    taking.refuse(taking.numbers, "must have type I32, and four bytes for each element");
  }
  ScaleGrid grid{.block_columns = group_columns == 0 ? taking.columns() : group_columns};
  const TensorEntry& scales = taking.require(taking.name + "_scale");
  taking.claim(scales, taking.in_blocks(1, grid.block_columns));
  if (scales.second.type == WeightType::kBF16) {
    grid.type = ScaleType::kBF16;
  } else if (scales.second.type != WeightType::kF32) {
    taking.refuse(scales, fmt::format("has type {:.40}, but scales must be F32 or BF16",
                                      scales.second.type_name));
  }
  taking.taken.insert(taking.find(taking.name + "_shape"));
  return {.type = WeightType::kInt4,
          .range = words.range,
          .layout = kernels::Layout::kSplit,
          .scales = scales.second.range,
          .grid = grid};
}

// The same tensors hold MXFP4, NVFP4 and integers, so only the settings say what they are.
StoredMatrix take_compressed(const Taking& taking) {
  if (const auto group_columns = taking.quantization.packed_int4_group)
    return take_compressed_int4(taking, *group_columns);
  if (!taking.quantization.packs_mxfp4) {
    taking.refuse(taking.numbers, fmt::format("is packed, but no quantization_config gives its "
                                              "format as {} or {}",
                                              kCompressedMxfp4, kCompressedIntegers));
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

// Returns the columns under a scale, or zero for a whole row.
std::uint32_t read_int4_group(const checkpoint::Keys& quantization) {
  const auto within = [](const checkpoint::Keys& keys, std::string_view key) {
    return keys.required(key, keys.object(key));
  };
  const checkpoint::Keys groups = within(quantization, "config_groups");
  if (groups.has("group_1")) groups.refuse("group_1", "only one scheme is supported");
  if (quantization.object("transform_config"))
    quantization.refuse("transform_config", "rotated weights are not supported");
  const checkpoint::Keys weights = within(within(groups, "group_0"), "weights");
  if (weights.count("num_bits") != 4U) weights.refuse("num_bits", "only 4 is supported");
  if (weights.flag("symmetric") == false)
    weights.refuse("symmetric", "zero points are not supported");
  if (const auto order = weights.text("actorder"); order == "group" || order == "dynamic")
    weights.refuse("actorder", "reordered columns are not supported");
  if (weights.text("strategy") == "channel") return 0;
  const std::uint32_t columns = weights.required("group_size", weights.count("group_size", 1));
  if (columns % 32 != 0) weights.refuse("group_size", "must be a multiple of 32");
  return columns;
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
    } else if (method == "compressed-tensors" && !into.is_container &&
               quantization->text("format") == kCompressedIntegers) {
      into.packed_int4_group = read_int4_group(*quantization);
    } else if (method != "mxfp4" && quantization->text("quant_algo") != "NVFP4" &&
               !into.is_container) {
      quantization->refuse("quant_method",
                           "in safetensors only FP8, MXFP4, NVFP4 and compressed-tensors' int4 are "
                           "supported; use a GGUF file, or the BF16 release");
    }
  }
}

std::vector<std::string> vendor_companions(const std::string& name) {
  std::vector<std::string> names{deepseek_scales_name(name)};
  for (const char* suffix : {"_scale_inv", "_scale", "_scales", "_shape", ".scale", ".scale2",
                             ".input_amax", ".original_shape"}) {
    names.push_back(name + suffix);
  }
  return names;
}

std::optional<StoredMatrix> take_vendor_form(const Taking& taking) {
  const auto& [name, tensor] = taking.numbers;
  if (name.ends_with(kBlocksSuffix)) return take_gpt_oss_mxfp4(taking);
  if (name.ends_with(kPackedSuffix)) return take_compressed(taking);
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
