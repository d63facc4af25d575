// What Drives does about a drive that hangs.
#include <algorithm>

#include "services/loader/drives.h"
#include "shared/store/expert_table.h"

namespace larder::loader {
namespace {

// No more is counted between two polls, so that a process that was frozen blames no drive.
constexpr std::chrono::milliseconds kMostSilenceAtOnce{500};

std::span<const std::byte> target_of(const std::byte* into, mirror::Extent extent) {
  return {into, base::round_up(extent.bytes(), store::kDiskBlockBytes)};
}

bool overlap(std::span<const std::byte> one, std::span<const std::byte> other) {
  return std::less()(one.data(), other.data() + other.size()) &&
         std::less()(other.data(), one.data() + one.size());
}

}  // namespace

bool Drives::may_be_written(std::span<const std::byte> memory) const {
  return std::ranges::any_of(hung_, [&](const auto& each) {
    return overlap(memory, target_of(each.second.into, each.second.extent));
  });
}

bool Drives::is_silent() const {
  return std::ranges::any_of(
      queues_, [](const Queue& queue) { return queue.silence > std::chrono::seconds(1); });
}

// A drive may answer again while some of its sectors do not.
bool Drives::would_hang(const OpenCopy& copy, const Piece& piece) const {
  if (queues_[copy.drive].hung == 0) return false;
  if (!copies_.drives()[copy.drive].is_on) return true;
  return std::ranges::any_of(hung_, [&](const auto& each) {
    const Piece& hung = each.second;
    return hung.copy->drive == copy.drive && hung.file == piece.file &&
           hung.extent.begin < piece.extent.end && piece.extent.begin < hung.extent.end;
  });
}

// Whether an abandoned read could put other bytes where this piece is to go.
bool Drives::is_in_the_way(const Piece& piece) const {
  const auto origin = [](const Piece& each) {
    return std::pair(each.file, reinterpret_cast<std::uintptr_t>(each.into) - each.extent.begin);
  };
  return std::ranges::any_of(hung_, [&](const auto& each) {
    const Piece& hung = each.second;
    return overlap(target_of(piece.into, piece.extent), target_of(hung.into, hung.extent)) &&
           origin(hung) != origin(piece);
  });
}

void Drives::abandon_reads(std::size_t drive) {
  std::vector<Piece> pieces;
  for (std::size_t tag = 0; tag < in_flight_.size(); ++tag) {
    std::optional<Piece>& piece = in_flight_[tag];
    if (!piece || piece->copy->drive != drive) continue;
    hung_.emplace(tag, *piece);
    ++queues_[drive].hung;
    dequeue(*piece);
    pieces.push_back(*std::exchange(piece, std::nullopt));
  }
  const auto own =
      std::ranges::find(hung_, drive, [](const auto& each) { return each.second.copy->drive; });
  copies_.give_up(*own->second.copy, ETIMEDOUT);
  move_waiting_pieces(drive);
  for (Piece& piece : pieces) enqueue(std::move(piece), true);
}

void Drives::watch_queues(policy::Clock::duration passed) {
  for (std::size_t drive = 0; drive < copies_.drives().size(); ++drive) {
    Queue& queue = queues_[drive];
    const bool has_work = queue.in_flight > queue.hung || !queue.waiting.empty();
    queue.silence =
        has_work ? queue.silence + std::min<policy::Clock::duration>(passed, kMostSilenceAtOnce)
                 : policy::Clock::duration();
    if (queue.silence <= timeout_ || queue.in_flight == 0) continue;
    queue.silence = {};
    abandon_reads(drive);
  }
}

// False if the read was not abandoned.
bool Drives::end_hung_read(std::size_t tag) {
  const auto hung = hung_.extract(tag);
  if (!hung) return false;
  Queue& queue = queues_[hung.mapped().copy->drive];
  --queue.hung;
  --queue.in_flight;
  queue.silence = {};
  free_tags_.push_back(tag);
  late_.push_back(hung.mapped().range_tag);
  return true;
}

}  // namespace larder::loader
