#include "services/loader/dense_loader.h"

#include <algorithm>
#include <cassert>
#include <future>

namespace larder::loader {
namespace {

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

DenseLoader::DenseLoader(const store::WeightStore& weights, Drives& drives,
                         const kernels::Kernels& kernels, std::size_t threads,
                         families::Digests* digests)
    : weights_(weights),
      drives_(drives),
      placer_(weights, kernels, threads),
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
    placer_.place(batch->number, view(batch->stored, bytes));
    bytes_loaded_ += batch->stored.range.bytes;
    batch.reset();
  }
  for (std::size_t i = 0; i < in_flight_.size() && next_batch_ < placer_.batches(); ++i) {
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
  const families::StoredMatrix stored = placer_.stored(next_batch_);
  assert(store::widened_bytes(stored.range.bytes) + store::widened_bytes(stored.scales.bytes) <=
         buffer_bytes_);
  in_flight_[index] = {next_batch_++, stored, stored.scales.bytes > 0 ? 2 : 1};
  constexpr auto kFrom = Drives::From::kOriginal;
  drives_.read(stored.range, buffer(index), 2 * index, kFrom);
  if (stored.scales.bytes > 0)
    drives_.read(stored.scales, buffer(index) + store::widened_bytes(stored.range.bytes),
                 2 * index + 1, kFrom);
}

void DenseLoader::hash(const Batch& batch, const std::byte* buffer) {
  if (digests_ == nullptr) return;
  const kernels::Matrix rows = view(batch.stored, buffer);
  const std::scoped_lock lock(digests_mutex_);
  for (const auto& [range, bytes] :
       {std::pair(batch.stored.range, rows.data), {batch.stored.scales, rows.scales}}) {
    if (range.bytes == 0) continue;
    digests_->add_dense(placer_.weight_of(batch.number), range,
                        {reinterpret_cast<const char*>(bytes), range.bytes});
  }
}

}  // namespace larder::loader
