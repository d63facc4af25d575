// The checkpoint's files, read a range at a time. A range is widened to whole disk blocks and split
// into pieces, each of which joins the queue of the drive that would deliver it first. A piece
// counts if its file afterwards has the size and time that it had at first. Otherwise it is read
// from another copy, or again once its file has been checked, or a few times more, and only then is
// its range reported as failed. The loader service owns it, and polls it from its main thread.
//
// A range that has a checksum arrives only if it matches. If it does not, it is read again from the
// original, and then from each mirror alone. While its checksum is unknown, it is read from the
// original if that works, and only that sets it, since a mirror is trusted only on samples.
//
// A drive that has reads and ends none within the timeout hangs. Those reads cannot be recalled, so
// they are abandoned: their pieces go to a mirror, or fail, and until they end their memory takes
// no other bytes than the same ones.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "services/loader/copies.h"
#include "services/loader/reader.h"
#include "shared/store/checksums.h"

namespace larder::loader {

struct Arrival {
  std::uint64_t tag = 0;
  std::uint32_t file = 0;
  std::optional<int> error_number;  // as store::ReadFailure has it
  bool is_unchecked = false;        // and its reader must call check()
};

class Drives {
 public:
  // With `direct`, each file is read past the page cache if its file system allows. `bytes_read`
  // has a counter for each file, and then for each mirror.
  Drives(std::span<const checkpoint::File> files, std::unique_ptr<Reader> reader, bool direct,
         std::span<std::atomic<std::uint64_t>> bytes_read)
      : Drives(Copies(files, direct), std::move(reader), bytes_read) {}
  Drives(Copies copies, std::unique_ptr<Reader> reader,
         std::span<std::atomic<std::uint64_t>> bytes_read);

  // Until these are called, no range has a checksum and no drive hangs.
  void check_against(store::Checksums checksums, std::atomic<std::uint64_t>& damaged_reads);
  void time_out_after(policy::Clock::duration timeout) { timeout_ = timeout; }

  const store::Checksums& checksums() const { return checksums_; }

  // The ranges with checksums whose last read was damaged or hung in every copy, and which it was.
  using Failures = std::map<const store::Checksum*, int>;
  const Failures& failed() const { return failed_; }

  // That of some abandoned read, while there is one.
  std::optional<std::uint32_t> hung_file() const {
    return hung_.empty() ? std::nullopt : std::optional(hung_.begin()->second.file);
  }
  // Some drive has had reads for a second, and has ended none.
  bool is_silent() const;
  bool may_be_written(std::span<const std::byte> memory) const;
  // The tags of the ranges whose abandoned reads have ended since the last call.
  std::vector<std::uint64_t> take_late() { return std::exchange(late_, {}); }

  Copies& copies() { return copies_; }
  const Copies& copies() const { return copies_; }
  bool has_backlog() const { return waiting_ > 0 || !parked_.empty(); }
  bool has_arrivals() const { return !ended_.empty(); }  // for poll(), though no read has ended
  bool has_reads() const;                                // in flight, or waiting for their turn
  int descriptor() const { return reader_->descriptor(); }

  // Block-aligned memory to read into, which outlives its user's reads. It takes the place of the
  // last, into which none may be in flight.
  std::byte* make_staging(std::uint64_t bytes);

  // The range lands at into + range.offset % kDiskBlockBytes. `into` is block-aligned, with room
  // for widened_bytes(range.bytes). On a drive, ranges start in order. No two in flight share a
  // tag. Nobody waits for a range that is read in bulk, so it is not cut small for all drives to
  // share.
  // kOriginal turns to a mirror only if the original fails, and there is a checksum to hold that
  // to.
  enum class From { kAnyCopy, kAnyCopyInBulk, kOriginal };
  void read(const checkpoint::FileRange& range, std::byte* into, std::uint64_t tag,
            From from = From::kAnyCopy);

  // read() in two steps, so that many ranges start with one system call.
  void queue(const checkpoint::FileRange& range, std::byte* into, std::uint64_t tag,
             From from = From::kAnyCopy);
  // Like queue(), but until some read has been damaged, it may arrive unchecked.
  void queue_in_haste(const checkpoint::FileRange& range, std::byte* into, std::uint64_t tag);
  // Whether these are the range's bytes. The first to be seen are.
  bool check(const checkpoint::FileRange& range, const std::byte* bytes);
  // Like queue(), into memory of its own, and not counted in `bytes_read`. One at a time.
  void survey(const checkpoint::FileRange& range, std::uint64_t tag, From from);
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
    std::optional<std::size_t> drive;  // that it should come from, if that can give it
    int attempts = 0;
    Copies::Copy copy;  // while it is in a drive's queue
  };

  struct Range {
    checkpoint::FileRange range;
    std::byte* into = nullptr;
    From from = From::kAnyCopy;
    store::Checksum* checksum = nullptr;
    bool is_counted = true;
    bool is_in_haste = false;
    int mismatches = 0;
    std::size_t next_mirror = 0;  // to try alone
    Copies::Copy suspect;         // a mirror that had a part in its first reading
    std::size_t pieces_left = 0;
    std::optional<int> error_number;
  };

  // One drive's.
  struct Queue {
    std::deque<Piece> waiting;
    std::size_t in_flight = 0;
    std::uint64_t bytes = 0;  // of both
    std::size_t hung = 0;     // among those in flight
    policy::Clock::duration silence{};
  };

  void add(std::uint64_t tag, Range range);
  void cut(std::uint64_t tag, std::optional<std::size_t> drive);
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

  // In checked_reads.cc.
  std::size_t original_drive(std::uint32_t file) const;
  bool matches(store::Checksum& checksum, const std::byte* bytes);
  bool may_skip_check(const Range& range) const;
  bool passes_check(Range& range);
  std::optional<std::size_t> next_to_try(Range& range) const;
  void note_outcome(const Range& range);

  // In hung_reads.cc.
  bool would_hang(const OpenCopy& copy, const Piece& piece) const;
  bool is_in_the_way(const Piece& piece) const;
  void abandon_reads(std::size_t drive);
  void watch_queues(policy::Clock::duration passed);
  bool end_hung_read(std::size_t tag);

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
  std::vector<Arrival> ended_;     // since the last poll
  std::vector<Arrival> arrivals_;  // that it gave

  store::Checksums checksums_;
  std::atomic<std::uint64_t>* damaged_reads_ = nullptr;
  Failures failed_;
  std::vector<std::vector<std::byte>> surveyed_;  // the last, and those that hung reads may write

  policy::Clock::duration timeout_ = policy::Clock::duration::max();
  policy::Clock::time_point last_poll_ = policy::Clock::now();
  std::map<std::size_t, Piece> hung_;  // by the reader's tag
  std::vector<std::uint64_t> late_;

  std::vector<std::byte> staging_;
  std::unique_ptr<Reader> reader_;
};

}  // namespace larder::loader
