// Where the formats differ in which tensors there are.
#include <numeric>

#include "shared/families/blocks.h"

namespace larder::families {
namespace {

constexpr Part kFusedWeights{Role::kQuery, Site::kMixer};
constexpr Part kFusedBiases{Role::kQueryBias, Site::kMixer};

}  // namespace

bool has_optional(const Decoder& decoder, std::string_view flag, Part part) {
  return decoder.config.is_gguf() ? decoder.has(part) : decoder.config.keys().flag(flag) == true;
}

std::pair<StoredMatrix, StoredMatrix> take_pair(Decoder& decoder, Part first,
                                                std::uint32_t first_rows, Part second,
                                                std::uint32_t second_rows, std::uint32_t columns) {
  if (decoder.has(second) || decoder.weights.outer_extent(decoder.id(first)) == first_rows) {
    return {decoder.take(first, {first_rows, columns}),
            decoder.take(second, {second_rows, columns})};
  }
  const StoredMatrix both = decoder.take(first, {first_rows + second_rows, columns});
  return {both.slice_rows(0, first_rows), both.slice_rows(first_rows, second_rows)};
}

std::uint32_t QkvTensors::rows_before(std::size_t which) const {
  return std::reduce(rows_.begin(), rows_.begin() + which);
}

Linear QkvTensors::linear(std::size_t which) const {
  const Role role = kWeights.at(which);
  if (!decoder_.has(kFusedWeights)) return decoder_.linear(role, rows_[which], decoder_.hidden());
  const StoredMatrix all =
      decoder_.take(kFusedWeights, {rows_before(rows_.size()), decoder_.hidden()});
  return decoder_.linear(role, all.slice_rows(rows_before(which), rows_[which]));
}

bool QkvTensors::has_bias(std::size_t which) const {
  return decoder_.has(kFusedBiases) || decoder_.has(kBiases.at(which));
}

// The biases may lie apart even where the weights are fused.
WeightId QkvTensors::bias(std::size_t which) const {
  const Role role = kBiases.at(which);
  if (!decoder_.has(kFusedBiases)) return decoder_.numbers(role, {rows_[which]});
  StoredMatrix part = decoder_.take(kFusedBiases, {rows_before(rows_.size())});
  if (kernels::info(part.type).block_columns > 1)
    decoder_.weights.refuse_tensor(decoder_.id(kFusedBiases), "must have type F32, F16 or BF16");
  part.columns = rows_[which];
  part.range.offset += kernels::row_bytes(part.type, rows_before(which));
  part.range.bytes = kernels::row_bytes(part.type, part.columns);
  return decoder_.add({.id = decoder_.id(role), .stored = part});
}

WeightId add_ones(Decoder& decoder, Part product, const Shape& shape) {
  return decoder.add({.id = decoder.id(product),
                      .stored = decoder.take(product, shape),
                      .adjustment = Adjustment::kOnes});
}

}  // namespace larder::families
