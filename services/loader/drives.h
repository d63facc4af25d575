// The checkpoint's files, read a range at a time. A range is widened to whole disk blocks and split
// into pieces, each of which joins the queue of the drive that would deliver it first. A piece
// counts if its file afterwards has the size and time that it had at first. Otherwise it is read
// from another copy, or again once its file has been checked, or a few times more, and only then is
// its range reported as failed. The loader service owns it, and polls it from its main thread.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "services/loader/copies.h"
#include "services/loader/reader.h"

namespace larder::loader {

struct Arrival {
  std::uint64_t tag = 0;
  std::uint32_t file = 0;
  std::optional<int> error_number;  // as store::ReadFailure has it
};

class Drives {
 public:
  // With `direct`, each file is read past the page cache if its file system allows. `bytes_read`
  // has a counter for each file, and then for each mirror.
  Drives(std::span<const checkpoint::File> files, std::unique_ptr<Reader> reader, bool direct,
         std::span<std::atomic<std::uint64_t>> bytes_read);

  Copies& copies() { return copies_; }
  const Copies& copies() const { return copies_; }
  bool has_backlog() const { return waiting_ > 0 || !parked_.empty(); }
  int descriptor() const { return reader_->descriptor(); }

  // Block-aligned memory to read into, which outlives its user's reads. It takes the place of the
  // last, into which none may be in flight.
  std::byte* make_staging(std::uint64_t bytes);

  // The range lands at into + range.offset % kDiskBlockBytes. `into` is block-aligned, with room
  // for widened_bytes(range.bytes). On a drive, ranges start in order. No two in flight share a
  // tag. Nobody waits for a range that is read in bulk, so it is not cut small for all drives to
  // share.
  enum class From { kAnyCopy, kAnyCopyInBulk, kOriginal };
  void read(const checkpoint::FileRange& range, std::byte* into, std::uint64_t tag,
            From from = From::kAnyCopy);

  // read() in two steps, so that many ranges start with one system call.
  void queue(const checkpoint::FileRange& range, std::byte* into, std::uint64_t tag,
             From from = From::kAnyCopy);
  void submit() { reader_->submit(); }

  // Whether the range's drive has room in its queue to read ahead, beside that kept for misses.
  // With `briefly`, it must also have so little to do that a miss would hardly wait.
  bool is_hungry_for(const checkpoint::FileRange& range, bool briefly) const;

  // Keeps the queues moving, without waiting. A failed range has no read left in flight.
  std::span<const Arrival> poll();

 private:
  struct Piece {
    std::uint32_t file = 0;
    mirror::Extent extent;  // it is widened at its end too, which may lie past the file's
    std::byte* into = nullptr;
    std::uint64_t weight_bytes = 0;
    std::uint64_t range_tag = 0;
    From from = From::kAnyCopy;
    int attempts = 0;
    Copies::Copy copy;  // while it is in a drive's queue
  };

  struct Range {
    std::size_t pieces_left = 0;
    std::optional<int> error_number;
  };

  // One drive's.
  struct Queue {
    std::deque<Piece> waiting;
    std::size_t in_flight = 0;
    std::uint64_t bytes = 0;  // of both
  };

  const Copies::Copy& choose(const Piece& piece) const;
  void enqueue(Piece piece, bool goes_first);
  Copies::Copy dequeue(Piece& piece);
  void start(Piece piece);
  void move_waiting_pieces(std::size_t drive);
  std::optional<int> find_change(const Copies::Copy& copy);
  void resume_parked();
  bool retry(Piece& piece, const OpenCopy& copy, int error_number, bool has_changed);
  void end_piece(const Piece& piece, std::optional<int> error_number);
  void finish_piece(Piece piece, std::int64_t result);

  Copies copies_;
  std::span<std::atomic<std::uint64_t>> bytes_read_;
  std::unordered_map<std::uint64_t, Range> ranges_;
  std::array<Queue, kMaxDrives> queues_;
  std::size_t waiting_ = 0;                      // in all queues
  policy::Clock::time_point now_;                // read once for each call
  std::vector<Piece> parked_;                    // until their files have been checked
  std::vector<std::optional<Piece>> in_flight_;  // by the reader's tag
  std::vector<std::size_t> free_tags_;
  std::vector<std::pair<Copies::Copy, std::optional<int>>> changes_;  // found in this poll
  std::vector<ReadResult> results_;
  std::vector<Arrival> arrivals_;
  std::vector<std::byte> staging_;
  std::unique_ptr<Reader> reader_;
};

}  // namespace larder::loader
