#include "shared/families/storage.h"

#include <fmt/format.h>

#include "shared/base/error.h"
#include "shared/base/units.h"

namespace larder::families {

struct Quantization {
  std::optional<kernels::ScaleGrid> grid;  // of FP8
};

namespace {

using kernels::WeightType;

constexpr std::string_view kBlocks = "_blocks";

std::string supported_types() {
  std::vector<std::string_view> names(kernels::kWeightTypeCount);
  for (std::size_t i = 0; i < names.size(); ++i) {
    names[i] = kernels::info(static_cast<WeightType>(i)).name;
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

void read_quantization(const checkpoint::Keys& keys, Quantization& into) {
  for (const char* key : {"quantization_config", "quantization"}) {
    const auto quantization = keys.object(key);
    if (!quantization || quantization->text("quant_method") == "mxfp4") continue;
    if (quantization->text("quant_method") != "fp8") {
      quantization->refuse(
          "quant_method",
          "in safetensors only fp8 and mxfp4 are supported; use a GGUF file, or the BF16 release");
    }
    const std::vector<std::uint32_t> block = quantization->indices("weight_block_size");
    if (block.size() != 2 || block[0] == 0 || block[1] == 0 || block[1] % 32 != 0) {
      quantization->refuse("weight_block_size",
                           "fp8 needs blocks of some rows and a multiple of 32 columns");
    }
    into.grid = {.block_rows = block[0], .block_columns = block[1]};
  }
}

const TensorEntry& require(const checkpoint::Checkpoint& checkpoint, const std::string& name) {
  const auto entry = checkpoint.tensors.find(name);
  if (entry != checkpoint.tensors.end()) return *entry;
  base::fail("{}: tensor {} is missing", checkpoint.path.string(), checkpoint::printable(name));
}

struct Taker {
  void claim(const TensorEntry& entry, const Shape& shape);
  StoredMatrix take(const TensorEntry& entry, const Shape& shape);
  StoredMatrix take_split(const TensorEntry& blocks, const Shape& shape, StoredMatrix matrix);
  void take_scales(const TensorEntry& numbers, Shape shape, StoredMatrix& matrix);

  const checkpoint::Checkpoint& checkpoint;
  std::optional<kernels::ScaleGrid> grid;
  TakenTensors& taken;
};

void Taker::claim(const TensorEntry& entry, const Shape& shape) {
  if (squeezed(entry.second.shape) != squeezed(shape)) {
    refuse(checkpoint, entry,
           fmt::format("has shape [{}], but the settings in {} imply [{}]",
                       fmt::join(entry.second.shape, ", "),
                       metadata_path(checkpoint).filename().string(), fmt::join(shape, ", ")));
  }
  taken.insert(&entry);
}

StoredMatrix Taker::take(const TensorEntry& entry, const Shape& shape) {
  const checkpoint::Tensor& tensor = entry.second;
  StoredMatrix matrix{
      .rows = static_cast<std::uint32_t>(shape.size() < 2 ? 1 : shape[shape.size() - 2]),
      .columns = static_cast<std::uint32_t>(shape.back()),
      .range = tensor.range};
  if (entry.first.ends_with(kBlocks)) return take_split(entry, shape, matrix);
  if (!tensor.type) {
    refuse(checkpoint, entry,
           fmt::format("has type {:.40}, which is not supported; the supported types are {}",
                       tensor.type_name, supported_types()));
  }
  claim(entry, shape);
  matrix.type = *tensor.type;
  if (matrix.columns % kernels::info(matrix.type).block_columns != 0) {
    refuse(
        checkpoint, entry,
        fmt::format("has rows of {}, which do not divide into its type's groups", matrix.columns));
  }
  if (matrix.type == WeightType::kF8) take_scales(entry, shape, matrix);
  return matrix.slice_rows(0, matrix.rows);
}

void Taker::take_scales(const TensorEntry& numbers, Shape shape, StoredMatrix& matrix) {
  if (!grid || shape.size() < 2) {
    refuse(checkpoint, numbers,
           "has type F8_E4M3, which is supported only in matrices, with a weight_block_size");
  }
  const TensorEntry& scales = require(checkpoint, numbers.first + "_scale_inv");
  if (scales.second.type != WeightType::kF32 && scales.second.type != WeightType::kBF16) {
    refuse(checkpoint, scales,
           fmt::format("has type {:.40}, but scales must be F32 or BF16", scales.second.type_name));
  }
  shape.rbegin()[0] = base::divide_up(matrix.columns, grid->block_columns);
  shape.rbegin()[1] = base::divide_up(matrix.rows, grid->block_rows);
  claim(scales, shape);
  matrix.scales = scales.second.range;
  matrix.grid = *grid;
  matrix.grid.type = *scales.second.type;
}

StoredMatrix Taker::take_split(const TensorEntry& blocks, const Shape& shape, StoredMatrix matrix) {
  const TensorEntry& scales =
      require(checkpoint, blocks.first.substr(0, blocks.first.size() - kBlocks.size()) + "_scales");
  if (shape.size() != 3 || matrix.columns % 32 != 0) {
    refuse(checkpoint, blocks,
           "is MXFP4, which is supported only for stacked experts whose rows divide by 32");
  }
  const Shape of_scales{shape[0], shape[1], shape[2] / 32};
  claim(scales, of_scales);
  claim(blocks, {shape[0], shape[1], shape[2] / 32, 16});
  // The catalog knows no size for this type, so nothing has checked it yet.
  for (const auto& [entry, bytes] : {std::pair{&scales, 1}, {&blocks, 16}}) {
    if (entry->second.type_name != "U8" ||
        entry->second.range.bytes != of_scales[0] * of_scales[1] * of_scales[2] * bytes) {
      refuse(checkpoint, *entry, "must have type U8, and a byte for each element");
    }
  }
  matrix.type = WeightType::kMXFP4;
  matrix.layout = kernels::Layout::kSplit;
  matrix.scales = scales.second.range;
  return matrix.slice_rows(0, matrix.rows);
}

}  // namespace

void refuse(const checkpoint::Checkpoint& checkpoint, const TensorEntry& entry,
            std::string_view why) {
  base::fail("{}: tensor {} {}", checkpoint.files.at(entry.second.range.file).path.string(),
             checkpoint::printable(entry.first), why);
}

Storage::Storage(const checkpoint::Checkpoint& checkpoint, const Config& config)
    : checkpoint_(checkpoint) {
  Quantization quantization;
  read_quantization(checkpoint::Keys(*checkpoint.metadata, metadata_path(checkpoint)),
                    quantization);
  read_quantization(config.keys(), quantization);
  quantization_ = std::make_shared<const Quantization>(quantization);
}

const TensorEntry* Storage::find(const std::string& name) const {
  if (name.empty()) return nullptr;
  auto entry = checkpoint_.tensors.find(name);
  if (entry == checkpoint_.tensors.end())
    entry = checkpoint_.tensors.find(name + std::string(kBlocks));
  return entry == checkpoint_.tensors.end() ? nullptr : &*entry;
}

const TensorEntry& Storage::require(const std::string& name) const {
  const TensorEntry* entry = find(name);
  return entry != nullptr ? *entry : families::require(checkpoint_, name);
}

bool Storage::is_split(const std::string& name) const {
  return require(name).first.ends_with(kBlocks);
}

StoredMatrix Storage::take(const std::string& name, const Shape& shape, TakenTensors& taken) const {
  return Taker{checkpoint_, quantization_->grid, taken}.take(require(name), shape);
}

void Storage::pass_over(const std::string& name, TakenTensors& taken) const {
  taken.insert({find(name), find(name + "_scale_inv")});
}

}  // namespace larder::families
