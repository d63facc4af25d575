#include "services/loader/drives.h"

#include <fcntl.h>

#include <algorithm>
#include <cassert>

#include "shared/base/units.h"
#include "shared/store/expert_table.h"

namespace larder::loader {
namespace {

using policy::Clock;
using store::kDiskBlockBytes;

constexpr int kAttempts = 4;

// While no more ranges than a decode step's are open, small pieces let all drives work on one
// expert, and finish together.
constexpr std::size_t kMostStripedRanges = 32;
constexpr std::uint64_t kStripeBytes = 128 * base::kKiB;

}  // namespace

Drives::Drives(std::span<const checkpoint::File> files, std::unique_ptr<Reader> reader, bool direct,
               std::span<std::atomic<std::uint64_t>> bytes_read)
    : copies_(files, direct), bytes_read_(bytes_read), reader_(std::move(reader)) {}

std::byte* Drives::make_staging(std::uint64_t bytes) {
  assert(ranges_.empty());  // a read in flight could land in freed memory
  staging_ = std::vector<std::byte>(bytes + store::kDiskBlockBytes);
  const auto address = reinterpret_cast<std::uintptr_t>(staging_.data());
  return staging_.data() + (base::round_up(address, store::kDiskBlockBytes) - address);
}

void Drives::read(const checkpoint::FileRange& range, std::byte* into, std::uint64_t tag,
                  From from) {
  assert(!ranges_.contains(tag));
  assert(reinterpret_cast<std::uintptr_t>(into) % kDiskBlockBytes == 0);
  const bool stripes =
      from == From::kAnyCopy && copies_.drives().size() > 1 && ranges_.size() < kMostStripedRanges;
  const std::uint64_t step =
      stripes ? kStripeBytes : copies_.originals().copies()[range.file]->piece_bytes;
  const std::uint64_t start = range.offset - range.offset % kDiskBlockBytes;
  const std::uint64_t end = range.offset + range.bytes;
  ranges_[tag] = {base::divide_up(end - start, step)};
  for (std::uint64_t at = start; at < end; at += step) {
    const mirror::Extent extent{at, std::min(at + step, end)};
    waiting_.push_back({range.file, extent, into + (at - start),
                        extent.end - std::max(at, range.offset), tag, from});
  }
  start_pieces();
}

const Copies::Copy& Drives::choose(const Piece& piece) const {
  return piece.from == From::kOriginal ? copies_.originals().copies()[piece.file]
                                       : copies_.choose(piece.file, piece.extent, Clock::now());
}

void Drives::start_pieces() {
  for (std::size_t tag = 0; tag < in_flight_.size() && !waiting_.empty(); ++tag) {
    if (in_flight_[tag]) continue;
    Piece& piece = in_flight_[tag].emplace(std::move(waiting_.front()));
    waiting_.pop_front();
    const Clock::time_point now = Clock::now();
    const mirror::Extent extent = piece.extent;
    piece.copy = choose(piece);
    copies_.pace_of(*piece.copy).start(extent.bytes(), now);
    reader_->start({piece.copy->descriptor(),
                    extent.begin,
                    {piece.into, base::round_up(extent.bytes(), kDiskBlockBytes)},
                    tag});
  }
}

std::span<const Arrival> Drives::poll() {
  arrivals_.clear();
  results_.clear();
  reader_->collect(results_);
  for (const ReadResult& result : results_) {
    finish_piece(std::exchange(in_flight_.at(result.tag), std::nullopt).value(), result.bytes);
  }
  if (!parked_.empty()) resume_parked();
  start_pieces();
  return arrivals_;
}

void Drives::resume_parked() {
  Originals& originals = copies_.originals();
  originals.tend();
  std::erase_if(parked_, [&](const Piece& piece) {
    if (originals.awaits_check(piece.file)) return false;
    const std::optional<int> fault = originals.fault(piece.file);
    if (fault && choose(piece)->is_original) {
      end_piece(piece, fault);
    } else {
      waiting_.push_front(piece);
    }
    return true;
  });
}

// Returns whether the piece will be read again.
bool Drives::retry(Piece& piece, const OpenCopy& copy, int error_number, bool has_changed) {
  copies_.fail(copy, error_number);
  const bool has_other = !copy.is_original || !choose(piece)->is_original;
  const bool is_last = !has_other && !has_changed && ++piece.attempts == kAttempts;
  if (copy.is_original && (has_other || has_changed || is_last))
    copies_.originals().note_failure(copy, piece.extent, error_number);
  if (is_last) return false;
  if (has_changed && !has_other) {
    parked_.push_back(std::move(piece));
  } else {
    waiting_.push_front(std::move(piece));
  }
  return true;
}

void Drives::finish_piece(Piece piece, std::int64_t result) {
  const Copies::Copy copy = std::move(piece.copy);
  mirror::Extent& extent = piece.extent;
  copies_.pace_of(*copy).finish(extent.bytes(), Clock::now());
  if (!copy->direct) {  // a second copy in the page cache would break the budget
    ::posix_fadvise(copy->descriptor(), extent.begin,
                    base::round_up(extent.bytes(), kDiskBlockBytes), POSIX_FADV_DONTNEED);
  }
  std::optional<int> error_number = copy->find_change();
  const bool has_changed = error_number.has_value();
  if (!error_number && std::cmp_less(result, extent.bytes())) {
    // A short read goes on from its last whole block, which is all that O_DIRECT accepts.
    const std::uint64_t kept = result < 0 ? 0 : result - result % kDiskBlockBytes;
    if (kept > 0 || result == -EINTR || result == -EAGAIN) {
      extent.begin += kept;
      piece.into += kept;
      return waiting_.push_front(std::move(piece));
    }
    error_number = result < 0 ? -result : 0;
  }
  if (!error_number) {
    const std::size_t files = copies_.originals().copies().size();
    bytes_read_[copy->is_original ? piece.file : files + copy->drive - 1] += piece.weight_bytes;
  } else if (retry(piece, *copy, *error_number, has_changed)) {
    return;
  }
  end_piece(piece, error_number);
}

void Drives::end_piece(const Piece& piece, std::optional<int> error_number) {
  Range& range = ranges_.at(piece.range_tag);
  assert(range.pieces_left > 0);
  if (error_number) range.error_number = error_number;
  if (--range.pieces_left > 0) return;
  arrivals_.push_back({piece.range_tag, piece.file, range.error_number});
  ranges_.erase(piece.range_tag);
}

}  // namespace larder::loader
