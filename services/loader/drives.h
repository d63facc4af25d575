// The checkpoint's files, read a range at a time. A range is widened to whole disk blocks and split
// into pieces, many of which are in flight, each from the copy that would deliver it first. A piece
// counts if its file afterwards has the size and time that it had at first. Otherwise it is read
// from another copy, or again once its file has been checked, or a few times more, and only then is
// its range reported as failed. The loader service owns it, and polls it from its main thread.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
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
  bool has_backlog() const { return !waiting_.empty() || !parked_.empty(); }
  int descriptor() const { return reader_->descriptor(); }

  // Block-aligned memory to read into, which outlives its user's reads. It takes the place of the
  // last, into which none may be in flight.
  std::byte* make_staging(std::uint64_t bytes);

  // The range lands at into + range.offset % kDiskBlockBytes. `into` is block-aligned, with room
  // for widened_bytes(range.bytes). Ranges start in order, and no two in flight share a tag.
  enum class From { kAnyCopy, kOriginal };
  void read(const checkpoint::FileRange& range, std::byte* into, std::uint64_t tag,
            From from = From::kAnyCopy);

  // Keeps the queue moving, without waiting. A failed range has no read left in flight.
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
    Copies::Copy copy;  // while it is in flight
  };

  struct Range {
    std::size_t pieces_left = 0;
    std::optional<int> error_number;
  };

  const Copies::Copy& choose(const Piece& piece) const;
  void start_pieces();
  void resume_parked();
  bool retry(Piece& piece, const OpenCopy& copy, int error_number, bool has_changed);
  void end_piece(const Piece& piece, std::optional<int> error_number);
  void finish_piece(Piece piece, std::int64_t result);

  Copies copies_;
  std::span<std::atomic<std::uint64_t>> bytes_read_;
  std::map<std::uint64_t, Range> ranges_;
  std::deque<Piece> waiting_;
  std::vector<Piece> parked_;  // until their files have been checked
  std::array<std::optional<Piece>, kMaxReadsInFlight> in_flight_;
  std::vector<ReadResult> results_;
  std::vector<Arrival> arrivals_;
  std::vector<std::byte> staging_;
  std::unique_ptr<Reader> reader_;
};

}  // namespace larder::loader
