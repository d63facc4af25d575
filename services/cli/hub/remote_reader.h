// Reads the files of a hub repository at any offset, for their headers. Those are parsed in small
// steps, so it reads ahead, and keeps what it has read. A Skeleton owns it, on one thread.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "services/cli/hub/range_request.h"

namespace larder::cli {

class RemoteReader {
 public:
  explicit RemoteReader(RemoteRepo& remote) : remote_(remote) {}

  // Fetches, several at a time, the ranges whose first byte it does not have. One may run past its
  // file's end.
  void prefetch(std::span<const Range> ranges);

  // Exactly these bytes, which lie inside the file.
  std::string read(const std::string& file, std::uint64_t offset, std::uint64_t bytes);

  // How much it has of the file.
  std::uint64_t read_bytes(const std::string& file) const;

  static constexpr std::uint64_t kLeastWindowBytes = 256 << 10;

 private:
  // What it has from `offset` on; empty if nothing.
  std::string_view held(const std::string& file, std::uint64_t offset) const;

  RemoteRepo& remote_;
  std::map<std::pair<std::string, std::uint64_t>, std::string> windows_;  // by file and offset
  std::uint64_t held_bytes_ = 0;
};

}  // namespace larder::cli
