#include "kernels/samples.h"

#include "kernels/kernels.h"
#include "kernels/reference/encode.h"

namespace larder::kernels {
namespace {

float random_float(Random& random) { return static_cast<std::int32_t>(random()) * 0x1p-31F; }

// The shape chooses, so that several shapes meet every kind.
ScaleGrid some_grid(WeightType type, std::size_t rows, std::size_t columns) {
  if (type == WeightType::kF8) return {static_cast<ScaleType>(rows % 3), 6, 64, 2};
  return {.type = rows % 2 == 0 ? ScaleType::kBF16 : ScaleType::kF32,
          .block_columns = static_cast<std::uint32_t>(rows % 3 == 0 ? columns : rows % 3 * 32)};
}

std::vector<std::byte> random_scales(Random& random, const ScaleGrid& grid, std::size_t rows,
                                     std::size_t columns) {
  std::vector<std::byte> scales((grid.first_row + rows + grid.block_rows - 1) / grid.block_rows *
                                scale_row_bytes(grid, columns));
  if (grid.type == ScaleType::kF32 || grid.type == ScaleType::kBF16) {
    const WeightType type = grid.type == ScaleType::kF32 ? WeightType::kF32 : WeightType::kBF16;
    encode_row(type, random_floats(random, scales.size() / info(type).block_bytes, 0.01F),
               scales.data());
    return scales;
  }
  for (std::byte& scale : scales) {
    scale = static_cast<std::byte>(random());
    if (grid.type == ScaleType::kE8M0) tame_scales(WeightType::kMXFP4, &scale);
  }
  return scales;
}

}  // namespace

std::vector<float> random_floats(Random& random, std::size_t count, float size) {
  std::vector<float> floats(count);
  for (float& value : floats) value = size * random_float(random);
  return floats;
}

void tame_scales(WeightType type, std::byte* block) {
  const auto tame = [block](std::size_t at) {
    block[at] = (block[at] & std::byte{0x8F}) | std::byte{0x10};
  };
  switch (type) {
    using enum WeightType;
    case kMXFP4:
    case kMXFP8: block[0] = (block[0] & std::byte{0x0F}) | std::byte{0x70}; return;
    case kNVFP4:
    case kInt4:
    case kInt8: return;
    case kQ6_K: return tame(209);
    case kQ3_K: return tame(109);
    case kIQ1_M: return tame(55);
    case kQ2_K: tame(81); return tame(83);
    case kQ4_1:
    case kQ5_1:
    case kQ4_K:
    case kQ5_K: tame(3); return tame(1);
    default: return tame(1);
  }
}

Weights::Weights(Random& random, WeightType type, std::size_t rows, std::size_t columns,
                 Layout layout)
    : bytes(1 + rows * row_bytes(type, layout, columns)),
      matrix{&bytes[1], type, rows, columns, layout, rows} {
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  if (info(type).scales_apart) {
    matrix.grid = some_grid(type, rows, columns);
  } else if (is_split(layout)) {
    matrix.grid = split_grid(type);
  } else if (info(type).block_columns == 1) {
    encode_row(type, random_floats(random, rows * columns), &bytes[1]);
  } else {
    for (std::size_t at = 1; at < bytes.size(); at += info(type).block_bytes)
      tame_scales(type, &bytes[at]);
  }
  if (info(type).scales_apart || is_split(layout))
    scales = random_scales(random, matrix.grid, rows, columns);
  matrix.scales = scales.data();
  if (type == WeightType::kNVFP4) matrix.grid.factor = 3e-4F;
  if (layout != Layout::kPanels) return;
  const std::vector<std::byte> in_rows = bytes;
  reference_kernels().repack({&in_rows[1], type, rows, columns}, &bytes[1]);
}

std::vector<Layout> layouts_of(WeightType type) {
  using enum Layout;
  if (type == WeightType::kF8 || type == WeightType::kMXFP8) return {kRows};
  if (type == WeightType::kMXFP4 || type == WeightType::kNVFP4) return {kRows, kPanels, kSplit};
  if (type == WeightType::kInt4) return {kRows, kPanels, kSplit, kSplitSigned, kSplitWide};
  return {kRows, is_integer(type) ? kPanels : kColumns};
}

}  // namespace larder::kernels
