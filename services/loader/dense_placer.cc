#include "services/loader/dense_placer.h"

#include <algorithm>
#include <cstring>
#include <future>

#include "kernels/reference/decode.h"
#include "kernels/reference/encode.h"

namespace larder::loader {

DensePlacer::DensePlacer(const store::WeightSegment& weights, const kernels::Kernels& kernels,
                         std::size_t threads)
    : weights_(weights),
      kernels_(kernels),
      threads_(threads),
      batches_(families::dense_batches(weights.plan())),
      sums_(weights.dense_sums().first(batches_.size())) {}

const families::DenseWeight& DensePlacer::weight_of(std::size_t batch) const {
  return weights_.plan().dense[batches_.at(batch).weight];
}

families::StoredMatrix DensePlacer::stored(std::size_t batch) const {
  return families::dense_batch(weight_of(batch), batches_[batch].first_row);
}

kernels::Matrix DensePlacer::target_of(std::size_t batch) const {
  const auto [id, first_row] = batches_[batch];
  const families::DenseWeight& weight = weight_of(batch);
  const kernels::Matrix whole = weight.placed(weights_.at(weights_.layout().dense[id]));
  return weight.is_rebuilt() ? whole : row_range(whole, first_row, stored(batch).rows);
}

std::uint64_t DensePlacer::sum(std::size_t batch) const {
  const kernels::Matrix target = target_of(batch);
  const std::uint64_t numbers = store::checksum_of(
      {target.data, target.rows * kernels::row_bytes(target.type, target.columns)});
  if (!kernels::info(target.type).scales_apart) return numbers;
  return store::checksum_of({scales_of_row(target, 0), stored(batch).scales.bytes}, numbers);
}

void DensePlacer::place(std::size_t batch, const kernels::Matrix& rows) const {
  if (weights_.layout().streams(batches_.at(batch).weight)) return;
  write(batch, rows);
  sums_[batch] = sum(batch);
}

bool DensePlacer::is_intact(std::size_t batch) const {
  return weights_.layout().streams(batches_.at(batch).weight) || sums_[batch] == sum(batch);
}

void DensePlacer::write(std::size_t batch, const kernels::Matrix& rows) const {
  const families::DenseWeight& weight = weight_of(batch);
  const kernels::Matrix target = target_of(batch);
  if (weight.is_rebuilt()) {
    const std::vector<float> values = weight.rebuild(rows);
    return convert({reinterpret_cast<const std::byte*>(values.data()), kernels::WeightType::kF32,
                    target.rows, target.columns},
                   target);
  }
  if (target.type == rows.type) {
    lay_out(rows, target);
    if (const std::uint64_t bytes = stored(batch).scales.bytes;
        kernels::info(target.type).scales_apart)
      std::memcpy(weights_.room(scales_of_row(target, 0), bytes), rows.scales, bytes);
    return;
  }
  const std::size_t share =
      base::round_up(base::divide_up(rows.rows, threads_), kernels::kPanelRows);
  if (share >= rows.rows) return convert(rows, target);
  std::vector<std::future<void>> shares;
  for (std::size_t first = 0; first < rows.rows; first += share) {
    const std::size_t count = std::min(share, rows.rows - first);
    shares.push_back(std::async(std::launch::async, &DensePlacer::convert, this,
                                row_range(rows, first, count), row_range(target, first, count)));
  }
  for (std::future<void>& done : shares) done.get();
}

void DensePlacer::convert(const kernels::Matrix& rows, const kernels::Matrix& target) const {
  const std::size_t row_bytes = kernels::row_bytes(target.type, rows.columns);
  std::vector<float> values(rows.columns);
  std::vector<std::byte> encoded(rows.rows * row_bytes);
  for (std::size_t row = 0; row < rows.rows; ++row) {
    kernels::decode_row(rows, row, values);
    kernels::encode_row(target.type, values, &encoded[row * row_bytes]);
  }
  lay_out({encoded.data(), target.type, rows.rows, rows.columns}, target);
}

void DensePlacer::lay_out(const kernels::Matrix& rows, const kernels::Matrix& target) const {
  const std::uint64_t bytes = rows.rows * kernels::row_bytes(rows.type, rows.columns);
  std::byte* into = weights_.room(target.data, bytes);
  if (target.layout == kernels::Layout::kPanels) return kernels_.repack(rows, into);
  if (!is_split(rows.layout)) {
    std::memcpy(into, rows.data, bytes);
    return;
  }
  const kernels::WeightTypeInfo& format = kernels::info(rows.type);
  const std::size_t blocks = rows.columns / format.block_columns;
  for (std::size_t block = 0; block < rows.rows * blocks; ++block)
    copy_block(rows, block / blocks, block % blocks, into + block * format.block_bytes);
}

}  // namespace larder::loader
