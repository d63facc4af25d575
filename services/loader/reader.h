// The seam between the loader and the operating system's reads. Drives owns the Reader, and calls
// it from one thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "shared/base/options.h"

namespace larder::loader {

inline constexpr std::size_t kQueueDepth = 64;  // the most reads in flight on one drive
inline constexpr std::size_t kMaxDrives = 1 + base::kMaxMirrors;

struct Read {
  int descriptor = -1;
  std::uint64_t offset = 0;
  std::span<std::byte> into;
  std::size_t tag = 0;
  std::size_t drive = 0;
};

struct ReadResult {
  std::size_t tag = 0;
  std::int64_t bytes = 0;  // as read() gives it, but -errno for an error
};

class Reader {
 public:
  virtual ~Reader() = default;

  // With no more than kQueueDepth unfinished on its drive. It may be held back until submit().
  virtual void start(const Read& read) = 0;
  virtual void submit() {}

  // Becomes readable when a read has finished.
  virtual int descriptor() const = 0;

  // Appends the reads that have finished, without waiting.
  virtual void collect(std::vector<ReadResult>& results) = 0;
};

// Reads outlive a killed process. The ring keeps `fence`, a locked file, open until they have
// drained, so that whoever takes the lock next may reuse their memory. Throws if io_uring is
// blocked.
std::unique_ptr<Reader> make_uring_reader(int fence);

// pread on a few threads for each drive.
std::unique_ptr<Reader> make_thread_reader();

}  // namespace larder::loader
