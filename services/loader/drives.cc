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

constexpr std::size_t kHungryDepth = kQueueDepth * 3 / 4;
// A miss hardly waits behind less work than either of these.
constexpr std::uint64_t kBriefBytes = 4 * base::kMiB;
constexpr double kBriefSeconds = 0.004;

std::byte* first_block_of(std::vector<std::byte>& memory) {
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  return memory.data() + (base::round_up(address, kDiskBlockBytes) - address);
}

}  // namespace

Drives::Drives(Copies copies, std::unique_ptr<Reader> reader,
               std::span<std::atomic<std::uint64_t>> bytes_read)
    : copies_(std::move(copies)), bytes_read_(bytes_read), reader_(std::move(reader)) {}

std::byte* Drives::make_staging(std::uint64_t bytes) {
  assert(ranges_.empty() && hung_.empty());  // a read in flight could land in freed memory
  staging_ = std::vector<std::byte>(bytes + store::kDiskBlockBytes);
  return first_block_of(staging_);
}

bool Drives::has_reads() const {
  return waiting_ > 0 || std::ranges::any_of(queues_, [](const Queue& queue) {
           return queue.in_flight > queue.hung;
         });
}

void Drives::read(const checkpoint::FileRange& range, std::byte* into, std::uint64_t tag,
                  From from) {
  queue(range, into, tag, from);
  submit();
}

void Drives::queue(const checkpoint::FileRange& range, std::byte* into, std::uint64_t tag,
                   From from) {
  add(tag, {range, into, from});
}

void Drives::queue_in_haste(const checkpoint::FileRange& range, std::byte* into,
                            std::uint64_t tag) {
  add(tag, {.range = range, .into = into, .is_in_haste = true});
}

void Drives::survey(const checkpoint::FileRange& range, std::uint64_t tag, From from) {
  const std::uint64_t bytes = store::widened_bytes(range.bytes) + kDiskBlockBytes;
  const bool is_usable =
      !surveyed_.empty() && surveyed_.back().size() >= bytes && !may_be_written(surveyed_.back());
  if (!is_usable) {
    std::erase_if(surveyed_, [this](const auto& memory) { return !may_be_written(memory); });
    surveyed_.emplace_back(bytes);
  }
  add(tag, {.range = range,
            .into = first_block_of(surveyed_.back()),
            .from = from,
            .is_counted = false});
}

void Drives::add(std::uint64_t tag, Range range) {
  now_ = Clock::now();
  assert(!ranges_.contains(tag));
  assert(reinterpret_cast<std::uintptr_t>(range.into) % kDiskBlockBytes == 0);
  range.checksum = checksums_.find(range.range);
  const bool is_first =
      range.checksum != nullptr && range.checksum->sum == store::Checksum::kUnknown;
  const std::size_t original = original_drive(range.range.file);
  const bool may_fall_back =
      range.from == From::kOriginal && range.checksum != nullptr && !is_first;
  if (may_fall_back) range.from = From::kAnyCopyInBulk;
  ranges_.emplace(tag, std::move(range));
  cut(tag, is_first || may_fall_back ? std::optional(original) : std::nullopt);
}

// Its last piece may end at once, and take the range with it.
void Drives::cut(std::uint64_t tag, std::optional<std::size_t> drive) {
  Range& whole = ranges_.at(tag);
  const checkpoint::FileRange range = whole.range;
  std::byte* into = whole.into;
  const From from = whole.from;
  const bool stripes = from == From::kAnyCopy && !drive && copies_.drives().size() > 1 &&
                       ranges_.size() <= kMostStripedRanges;
  const std::uint64_t step =
      stripes ? kStripeBytes : copies_.originals().copies()[range.file]->piece_bytes;
  const std::uint64_t start = range.offset - range.offset % kDiskBlockBytes;
  const std::uint64_t end = range.offset + range.bytes;
  const bool is_counted = whole.is_counted, is_again = whole.mismatches > 0;
  whole.pieces_left = base::divide_up(end - start, step);
  for (std::uint64_t at = start; at < end; at += step) {
    const mirror::Extent extent{at, std::min(at + step, end)};
    enqueue({range.file, extent, into + (at - start),
             is_counted ? extent.end - std::max(at, range.offset) : 0, tag, from, drive},
            is_again);
  }
}

bool Drives::is_hungry_for(const checkpoint::FileRange& range, bool briefly) const {
  const Clock::time_point now = Clock::now();
  const std::size_t drive =
      copies_.choose(range.file, {range.offset, range.offset + range.bytes}, now)->drive;
  const Queue& queue = queues_[drive];
  return !has_backlog() && queue.in_flight < kHungryDepth &&
         (!briefly || queue.bytes < kBriefBytes ||
          copies_.drives()[drive].pace.seconds_for(0, now) < kBriefSeconds);
}

const Copies::Copy& Drives::choose(const Piece& piece) const {
  if (piece.from == From::kOriginal) return copies_.originals().copies()[piece.file];
  const auto usable_on = [&](std::size_t drive) {
    const Copies::Copy* copy = copies_.find_on(drive, piece.file, piece.extent);
    return copy != nullptr && !would_hang(**copy, piece) ? copy : nullptr;
  };
  if (const Copies::Copy* wanted = piece.drive ? usable_on(*piece.drive) : nullptr) return *wanted;
  const Copies::Copy& best = copies_.choose(piece.file, piece.extent, now_);
  for (std::size_t drive = 0; would_hang(*best, piece) && drive < copies_.drives().size();
       ++drive) {
    if (const Copies::Copy* other = usable_on(drive)) return *other;
  }
  return best;
}

void Drives::enqueue(Piece piece, bool goes_first) {
  piece.copy = choose(piece);
  if (would_hang(*piece.copy, piece) || is_in_the_way(piece)) return end_piece(piece, ETIMEDOUT);
  copies_.pace_of(*piece.copy).start(piece.extent.bytes(), now_);
  Queue& queue = queues_.at(piece.copy->drive);
  queue.bytes += piece.extent.bytes();
  if (queue.in_flight < kQueueDepth && queue.waiting.empty()) return start(std::move(piece));
  queue.waiting.insert(goes_first ? queue.waiting.begin() : queue.waiting.end(), std::move(piece));
  ++waiting_;
}

Copies::Copy Drives::dequeue(Piece& piece) {
  copies_.pace_of(*piece.copy).finish(piece.extent.bytes(), now_);
  queues_[piece.copy->drive].bytes -= piece.extent.bytes();
  return std::move(piece.copy);
}

void Drives::start(Piece piece) {
  if (free_tags_.empty()) {
    free_tags_.push_back(in_flight_.size());
    in_flight_.emplace_back();
  }
  const std::size_t tag = free_tags_.back();
  free_tags_.pop_back();
  const Piece& started = in_flight_[tag].emplace(std::move(piece));
  ++queues_[started.copy->drive].in_flight;
  reader_->start({started.copy->descriptor(),
                  started.extent.begin,
                  {started.into, base::round_up(started.extent.bytes(), kDiskBlockBytes)},
                  tag,
                  started.copy->drive});
}

void Drives::move_waiting_pieces(std::size_t drive) {
  for (Piece& piece : std::exchange(queues_[drive].waiting, {})) {
    --waiting_;
    dequeue(piece);
    enqueue(std::move(piece), false);
  }
}

// One look at a file covers all its reads that were collected before.
std::optional<int> Drives::find_change(const Copies::Copy& copy) {
  for (const auto& [seen, change] : changes_) {
    if (seen == copy) return change;
  }
  return changes_.emplace_back(copy, copy->find_change()).second;
}

std::span<const Arrival> Drives::poll() {
  results_.clear();
  reader_->collect(results_);
  now_ = Clock::now();
  for (const ReadResult& result : results_) {
    if (end_hung_read(result.tag)) continue;
    Piece piece = std::exchange(in_flight_.at(result.tag), std::nullopt).value();
    free_tags_.push_back(result.tag);
    finish_piece(std::move(piece), result.bytes);
  }
  changes_.clear();
  watch_queues(now_ - std::exchange(last_poll_, now_));
  if (!parked_.empty()) resume_parked();
  for (Queue& queue : queues_) {
    for (; queue.in_flight < kQueueDepth && !queue.waiting.empty(); --waiting_) {
      start(std::move(queue.waiting.front()));
      queue.waiting.pop_front();
    }
  }
  submit();
  arrivals_.clear();
  arrivals_.swap(ended_);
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
      enqueue(piece, true);
    }
    return true;
  });
}

// Returns whether the piece will be read again.
bool Drives::retry(Piece& piece, const OpenCopy& copy, int error_number, bool has_changed) {
  const bool was_on = copies_.drives()[copy.drive].is_on;
  copies_.fail(copy, error_number);
  if (was_on && !copies_.drives()[copy.drive].is_on) move_waiting_pieces(copy.drive);
  const bool has_other = !copy.is_original || !choose(piece)->is_original;
  const bool is_last = !has_other && !has_changed && ++piece.attempts == kAttempts;
  if (copy.is_original && (has_other || has_changed || is_last))
    copies_.originals().note_failure(copy, piece.extent, error_number);
  if (is_last) return false;
  if (has_changed && !has_other) {
    parked_.push_back(std::move(piece));
  } else {
    enqueue(std::move(piece), true);
  }
  return true;
}

void Drives::finish_piece(Piece piece, std::int64_t result) {
  const Copies::Copy copy = dequeue(piece);
  --queues_[copy->drive].in_flight;
  queues_[copy->drive].silence = {};
  mirror::Extent& extent = piece.extent;
  if (!copy->direct) {  // a second copy in the page cache would break the budget
    ::posix_fadvise(copy->descriptor(), extent.begin,
                    base::round_up(extent.bytes(), kDiskBlockBytes), POSIX_FADV_DONTNEED);
  }
  std::optional<int> error_number = find_change(copy);
  const bool has_changed = error_number.has_value();
  if (!error_number && std::cmp_less(result, extent.bytes())) {
    // A short read goes on from its last whole block, which is all that O_DIRECT accepts.
    const std::uint64_t kept = result < 0 ? 0 : result - result % kDiskBlockBytes;
    if (kept > 0 || result == -EINTR || result == -EAGAIN) {
      extent.begin += kept;
      piece.into += kept;
      return enqueue(std::move(piece), true);
    }
    error_number = result < 0 ? -result : 0;
  }
  if (!error_number) {
    const std::size_t files = copies_.originals().copies().size();
    bytes_read_[copy->is_original ? piece.file : files + copy->drive - 1] += piece.weight_bytes;
    if (Range& range = ranges_.at(piece.range_tag); !copy->is_original && range.mismatches == 0)
      range.suspect = copy;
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
  const bool is_unchecked = !range.error_number && may_skip_check(range);
  if (!range.error_number && !is_unchecked && !passes_check(range)) {
    if (const std::optional<std::size_t> drive = next_to_try(range))
      return cut(piece.range_tag, drive);
    range.error_number = EBADMSG;
  }
  note_outcome(range);
  ended_.push_back({piece.range_tag, piece.file, range.error_number, is_unchecked});
  ranges_.erase(piece.range_tag);
}

}  // namespace larder::loader
