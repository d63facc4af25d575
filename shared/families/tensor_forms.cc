// Where the formats differ in which tensors there are.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "shared/families/blocks.h"

namespace larder::families {
namespace {

constexpr std::array kQkvWeights{kQuery, kKey, kValue};
constexpr std::array kQkvBiases{kQueryBias, kKeyBias, kValueBias};

}  // namespace

bool has_optional(const Decoder& decoder, std::string_view flag, const TensorName& name) {
  return decoder.config.is_gguf() ? decoder.has(name) : decoder.config.keys().flag(flag) == true;
}

std::pair<StoredMatrix, StoredMatrix> take_pair(Decoder& decoder, const TensorName& first,
                                                std::uint32_t first_rows, const TensorName& second,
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
  const TensorName& name = kQkvWeights.at(which);
  if (!decoder_.has(kFusedQkv)) return decoder_.linear(name, rows_[which], decoder_.hidden());
  const StoredMatrix all = decoder_.take(kFusedQkv, {rows_before(rows_.size()), decoder_.hidden()});
  return decoder_.linear(name, all.slice_rows(rows_before(which), rows_[which]));
}

bool QkvTensors::has_bias(std::size_t which) const {
  return decoder_.has(kFusedQkvBias) || decoder_.has(kQkvBiases.at(which));
}

// The biases may be separate tensors even where the weights are fused.
WeightId QkvTensors::bias(std::size_t which) const {
  const TensorName& name = kQkvBiases.at(which);
  if (!decoder_.has(kFusedQkvBias)) return decoder_.numbers(name, {rows_[which]});
  StoredMatrix part = decoder_.take(kFusedQkvBias, {rows_before(rows_.size())});
  if (kernels::info(part.type).block_columns > 1)
    decoder_.weights.refuse_tensor(decoder_.id(kFusedQkvBias), "must have type F32, F16 or BF16");
  part.columns = rows_[which];
  part.range.offset += kernels::row_bytes(part.type, rows_before(which));
  part.range.bytes = kernels::row_bytes(part.type, part.columns);
  return decoder_.add({.id = decoder_.id(name), .stored = part});
}

std::uint32_t rows_of(const Decoder& decoder, const TensorName& name) {
  const Shape& shape = decoder.weights.tensor(decoder.id(name)).shape;
  return shape.size() < 2 ? 1 : std::clamp<std::uint64_t>(shape.front(), 1, key::kMaxWidth);
}

Linear score_row(Decoder& decoder, const TensorName& name) {
  if (const std::uint32_t labels = rows_of(decoder, name); labels != 1) {
    decoder.weights.refuse_tensor(
        decoder.id(name), fmt::format("has {} labels, but a reranker gives one score", labels));
  }
  return decoder.linear(name, 1, decoder.hidden(), DenseUse::kChoice);
}

WeightId add_ones(Decoder& decoder, const TensorName& product, const Shape& shape) {
  return decoder.add({.id = decoder.id(product),
                      .stored = decoder.take(product, shape),
                      .adjustment = Adjustment::kOnes});
}

}  // namespace larder::families
