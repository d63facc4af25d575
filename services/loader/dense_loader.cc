#include "services/loader/dense_loader.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <future>

#include "kernels/reference/decode.h"
#include "kernels/reference/encode.h"

namespace larder::loader {
namespace {

using kernels::kPanelRows;
using store::kDiskBlockBytes;

constexpr std::uint64_t kBytesWorthAThread = 512 * base::kKiB;

kernels::Matrix view(const families::StoredMatrix& stored, const std::byte* buffer) {
  return stored.view(
      buffer + stored.range.offset % kDiskBlockBytes,
      buffer + store::widened_bytes(stored.range.bytes) + stored.scales.offset % kDiskBlockBytes);
}

// A later batch may reach into one more row of scales than the first.
std::uint64_t buffer_bytes(const families::LoadPlan& plan) {
  std::uint64_t bytes = 0;
  for (const auto& weight : plan.dense) {
    const families::StoredMatrix first = families::dense_batch(weight, 0);
    bytes = std::max(bytes, store::widened_bytes(first.range.bytes) +
                                store::widened_bytes(2 * first.scales.bytes));
  }
  return bytes;
}

}  // namespace

std::uint64_t stored_dense_bytes(const families::LoadPlan& plan) {
  std::uint64_t bytes = 0;
  for (const auto& weight : plan.dense) bytes += weight.stored.range.bytes;
  return bytes;
}

DenseLoader::DenseLoader(const store::WeightSegment& weights, Drives& drives,
                         const kernels::Kernels& kernels, std::size_t threads,
                         families::Digests* digests)
    : weights_(weights),
      drives_(drives),
      kernels_(kernels),
      threads_(threads),
      digests_(digests),
      buffer_bytes_(buffer_bytes(weights.plan())),
      staging_(drives.make_staging(in_flight_.size() * buffer_bytes_)) {}

bool DenseLoader::advance() {
  const families::LoadPlan& plan = weights_.plan();
  for (const Arrival& arrival : drives_.poll()) {
    if (arrival.error_number) store::fail_to_read(plan.files[arrival.file], *arrival.error_number);
    std::optional<Batch>& batch = in_flight_.at(arrival.tag / 2);
    if (--batch.value().reads_left > 0) continue;
    const std::byte* bytes = buffer(arrival.tag / 2);
    if (digests_ == nullptr || batch->stored.range.bytes < kBytesWorthAThread) {
      hash(*batch, bytes);
    } else {
      hashing_[arrival.tag / 2] =
          std::async(std::launch::async, &DenseLoader::hash, this, *batch, bytes);
    }
    place(*batch, bytes);
    batch.reset();
  }
  for (std::size_t i = 0; i < in_flight_.size() && next_weight_ < plan.dense.size(); ++i) {
    if (!in_flight_[i]) start(i);
  }
  if (std::ranges::any_of(in_flight_, &std::optional<Batch>::has_value)) return true;
  for (std::future<void>& hashed : hashing_) {
    if (hashed.valid()) hashed.get();
  }
  return false;
}

void DenseLoader::start(std::size_t index) {
  if (hashing_[index].valid()) hashing_[index].get();
  const families::DenseWeight& weight = weights_.plan().dense[next_weight_];
  const families::StoredMatrix stored = families::dense_batch(weight, next_row_);
  assert(store::widened_bytes(stored.range.bytes) + store::widened_bytes(stored.scales.bytes) <=
         buffer_bytes_);
  in_flight_[index] = {next_weight_, next_row_, stored, stored.scales.bytes > 0 ? 2 : 1};
  constexpr auto kFrom = Drives::From::kOriginal;
  drives_.read(stored.range, buffer(index), 2 * index, kFrom);
  if (stored.scales.bytes > 0)
    drives_.read(stored.scales, buffer(index) + store::widened_bytes(stored.range.bytes),
                 2 * index + 1, kFrom);
  next_row_ = (next_row_ + stored.rows) % weight.stored.rows;
  if (next_row_ == 0) ++next_weight_;
}

void DenseLoader::hash(const Batch& batch, const std::byte* buffer) {
  if (digests_ == nullptr) return;
  const kernels::Matrix rows = view(batch.stored, buffer);
  const std::scoped_lock lock(digests_mutex_);
  for (const auto& [range, bytes] :
       {std::pair(batch.stored.range, rows.data), {batch.stored.scales, rows.scales}}) {
    if (range.bytes == 0) continue;
    digests_->add_dense(weights_.plan().dense[batch.weight], range,
                        {reinterpret_cast<const char*>(bytes), range.bytes});
  }
}

void DenseLoader::place(const Batch& batch, const std::byte* buffer) {
  const families::DenseWeight& weight = weights_.plan().dense[batch.weight];
  const families::StoredMatrix& stored = batch.stored;
  bytes_loaded_ += stored.range.bytes;
  if (weights_.layout().streams(batch.weight)) return;
  const kernels::Matrix rows = view(stored, buffer);
  const kernels::Matrix whole = weight.placed(weights_.at(weights_.layout().dense[batch.weight]));
  if (weight.is_rebuilt()) {
    const std::vector<float> values = weight.rebuild(rows);
    return convert({reinterpret_cast<const std::byte*>(values.data()), kernels::WeightType::kF32,
                    whole.rows, whole.columns},
                   whole);
  }
  const kernels::Matrix target = row_range(whole, batch.first_row, rows.rows);
  if (target.type == rows.type) {
    lay_out(rows, target);
    if (kernels::info(target.type).scales_apart)
      std::memcpy(weights_.room(scales_of_row(target, 0), stored.scales.bytes), rows.scales,
                  stored.scales.bytes);
    return;
  }
  const std::size_t share = base::round_up(base::divide_up(rows.rows, threads_), kPanelRows);
  if (share >= rows.rows) return convert(rows, target);
  std::vector<std::future<void>> shares;
  for (std::size_t first = 0; first < rows.rows; first += share) {
    const std::size_t count = std::min(share, rows.rows - first);
    shares.push_back(std::async(std::launch::async, &DenseLoader::convert, this,
                                row_range(rows, first, count), row_range(target, first, count)));
  }
  for (std::future<void>& done : shares) done.get();
}

void DenseLoader::convert(const kernels::Matrix& rows, const kernels::Matrix& target) const {
  const std::size_t row_bytes = kernels::row_bytes(target.type, rows.columns);
  std::vector<float> values(rows.columns);
  std::vector<std::byte> encoded(rows.rows * row_bytes);
  for (std::size_t row = 0; row < rows.rows; ++row) {
    kernels::decode_row(rows, row, values);
    kernels::encode_row(target.type, values, &encoded[row * row_bytes]);
  }
  lay_out({encoded.data(), target.type, rows.rows, rows.columns}, target);
}

void DenseLoader::lay_out(const kernels::Matrix& rows, const kernels::Matrix& target) const {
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
