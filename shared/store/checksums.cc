#include "shared/store/checksums.h"

#include <algorithm>
#include <tuple>

#include "shared/base/hash.h"
#include "shared/base/units.h"
#include "shared/families/identity.h"
#include "shared/store/expert_table.h"

namespace larder::store {
namespace {

using checkpoint::FileRange;

constexpr std::uint64_t kStreamedPieceBytes = 2 * base::kMiB;

auto order_of(const FileRange& range) { return std::tuple(range.file, range.offset, range.bytes); }

}  // namespace

std::uint64_t checksum_of(std::span<const std::byte> bytes, std::uint64_t earlier) {
  return std::max<std::uint64_t>(base::Hash(earlier).add_bytes(bytes).value(), 1);
}

Checksum* Checksums::find(const FileRange& range) const {
  const auto order = [](const Checksum& entry) { return order_of(entry.range()); };
  const auto found = std::ranges::lower_bound(entries_, order_of(range), {}, order);
  return found != entries_.end() && order(*found) == order_of(range) ? &*found : nullptr;
}

bool Checksums::allow(const FileRange& range, const std::byte* bytes) const {
  const Checksum* known = find(range);
  return known == nullptr || known->sum == Checksum::kUnknown ||
         known->sum == checksum_of({bytes, range.bytes});
}

std::vector<FileRange> streamed_pieces(const FileRange& range) {
  std::vector<FileRange> pieces;
  const std::uint64_t end = range.offset + range.bytes;
  for (std::uint64_t at = range.offset - range.offset % kDiskBlockBytes;
       range.bytes > 0 && at < end; at += kStreamedPieceBytes) {
    const std::uint64_t from = std::max(at, range.offset);
    pieces.push_back({range.file, from, std::min(at + kStreamedPieceBytes, end) - from});
  }
  return pieces;
}

std::vector<FileRange> checked_ranges(const families::LoadPlan& plan,
                                      std::span<const DenseGroup> streamed) {
  std::vector<FileRange> ranges;
  const auto add = [&](const families::StoredMatrix& matrix) {
    ranges.push_back(matrix.range);
    if (matrix.scales.bytes > 0) ranges.push_back(matrix.scales);
  };
  for (const families::ExpertLayer& layer : plan.layers) {
    for (const families::Expert& expert : layer.experts) std::ranges::for_each(expert.parts, add);
  }
  for (const families::DenseBatch& batch : families::dense_batches(plan))
    add(families::dense_batch(plan.dense[batch.weight], batch.first_row));
  for (const DenseGroup& group : streamed) {
    for (const families::WeightId id : group) {
      for (const FileRange& range : {plan.dense[id].stored.range, plan.dense[id].stored.scales})
        std::ranges::copy(streamed_pieces(range), std::back_inserter(ranges));
    }
  }
  std::ranges::sort(ranges, {}, order_of);
  ranges.erase(std::ranges::unique(ranges, {}, order_of).begin(), ranges.end());
  return ranges;
}

// Each but the last has over 1 MiB, and one more allows for a piece that starts within a block.
std::uint64_t most_batches(const families::DenseWeight& weight) {
  const families::StoredMatrix& stored = weight.stored;
  return stored.rows * kernels::row_bytes(stored.type, stored.columns) / base::kMiB + 2;
}

}  // namespace larder::store
