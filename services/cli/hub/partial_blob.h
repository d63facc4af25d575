// A blob on its way into the cache, hashed as it grows. It takes its final name only when it is
// whole and right; until then it stays, to be resumed. The caller holds the blob's lock.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "services/cli/hub/digest.h"

namespace larder::cli {

class PartialBlob {
 public:
  static std::filesystem::path path_of(const std::filesystem::path& blobs, const Blob& blob);

  // Takes up what an earlier attempt left. Throws Stopped.
  PartialBlob(const std::filesystem::path& blobs, Blob blob, Progress& progress);

  std::uint64_t bytes() const { return bytes_; }

  void append(std::string_view piece);
  void restart();

  // Returns false, having emptied the file, if the hash is not the expected one.
  bool finish();

 private:
  Blob blob_;
  std::filesystem::path path_;
  base::Descriptor file_;
  Digest digest_;
  std::uint64_t bytes_ = 0;
};

}  // namespace larder::cli
