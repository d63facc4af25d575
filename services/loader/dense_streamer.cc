#include "services/loader/dense_streamer.h"

#include <algorithm>
#include <cassert>

#include "shared/base/log.h"

namespace larder::loader {
namespace {

using store::DenseWindow;

constexpr std::size_t kStreamedBatchesInFlight = 16;

}  // namespace

DenseStreamer::DenseStreamer(const store::WeightStore& weights, Drives& drives)
    : weights_(weights), drives_(drives) {
  const store::WeightLayout& layout = weights.layout();
  for (const store::DenseGroup& group : layout.streamed) {
    std::vector<Batch>& batches = batches_.emplace_back();
    const auto add = [&](const checkpoint::FileRange& range, std::uint64_t offset) {
      const std::uint64_t start = range.offset - range.offset % store::kDiskBlockBytes;
      for (const checkpoint::FileRange& piece : store::streamed_pieces(range))
        batches.push_back(
            {piece, offset + (piece.offset - piece.offset % store::kDiskBlockBytes - start)});
    };
    for (const families::WeightId id : group) {
      const families::StoredMatrix& stored = weights.plan().dense[id].stored;
      add(stored.range, layout.dense[id]);
      add(stored.scales, layout.dense[id] + store::widened_bytes(stored.range.bytes));
    }
  }
  if (batches_.empty()) return;
  base::log_warning(
      "the dense weights do not fit in memory, so each token reads {} of them from disk; see "
      "`larder plan`",
      base::format_bytes(store::stored_bytes(weights.plan(), layout.streamed)));
}

std::size_t DenseStreamer::in_flight() const {
  std::size_t count = 0;
  for (const Fill& fill : fills_) count += fill.in_flight;
  return count;
}

void DenseStreamer::take(const Arrival& arrival) {
  Fill& fill = fills_[arrival.tag % (std::uint64_t{1} << kTagShift) % DenseWindow::kSlots];
  assert(fill.in_flight > 0);
  --fill.in_flight;
  if (!arrival.error_number) return;
  fill.failure = {fill.request.value().serial, static_cast<std::uint16_t>(arrival.file),
                  static_cast<std::uint16_t>(*arrival.error_number)};
}

void DenseStreamer::advance() {
  if (batches_.empty()) return;
  const DenseWindow& window = weights_.header().dense_window;
  const std::uint32_t first = window.first;
  std::array<std::pair<std::size_t, std::uint32_t>, DenseWindow::kSlots> turns;
  for (std::uint32_t i = 0; i < turns.size(); ++i) {
    const auto request = window.slots[i].open_request();
    turns[i] = {request ? (request->group + batches_.size() - first) % batches_.size() : 0, i};
  }
  std::ranges::sort(turns);
  for (const auto& [turn, index] : turns) advance(index);
}

void DenseStreamer::advance(std::uint32_t index) {
  store::DenseSlot& slot = weights_.header().dense_window.slots[index];
  Fill& fill = fills_[index];
  const std::optional<store::DenseSlot::Request> request = slot.open_request();
  if (!request) return;
  if (!fill.request || fill.request->serial != request->serial) {
    if (fill.in_flight > 0) return;  // a late read would overwrite the new group
    fill = {request};
  }
  const std::vector<Batch>& batches = batches_.at(request->group);
  for (; !fill.failure && fill.started < batches.size(); ++fill.started) {
    if (in_flight() == kStreamedBatchesInFlight || drives_.has_backlog()) return;
    const auto& [range, offset] = batches[fill.started];
    const std::uint64_t place = weights_.dense_slot_offset(index) + offset;
    weights_.segment().populate(place, range.bytes);
    ++fill.in_flight;
    drives_.read(range, weights_.at(place),
                 std::uint64_t{1} << kTagShift | (fill.started * DenseWindow::kSlots + index),
                 Drives::From::kOriginal);
  }
  if (fill.in_flight > 0) return;
  if (fill.failure) slot.fail(*fill.failure);
  slot.finish(request->serial);
  weights_.header().arrivals.raise();
}

}  // namespace larder::loader
