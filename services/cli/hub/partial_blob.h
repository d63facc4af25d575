// A blob on its way into the cache, in pieces that arrive side by side:
//   HASH.incomplete              its start, without holes, which is what huggingface_hub resumes
//   HASH.from-OFFSET.incomplete  the start of a later piece, until the first file reaches it
// So the files' sizes say what has arrived, however a run ended. The blob takes its final name only
// when it is whole and right. The caller holds the blob's lock. A download owns it, on one thread.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string_view>
#include <vector>

#include "services/cli/hub/digest.h"

namespace larder::cli {

class PartialBlob {
 public:
  struct Gap {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };

  // Needs no lock.
  static std::uint64_t bytes_on_disk(const std::filesystem::path& blobs, const Blob& blob);

  // Needs none if the blob has its final name.
  static void remove_files(const std::filesystem::path& blobs, const Blob& blob);

  // Takes up what an earlier run left.
  PartialBlob(std::filesystem::path blobs, Blob blob);

  std::uint64_t bytes() const;
  std::uint64_t joined_bytes() const { return joined_; }
  std::uint64_t hashed_bytes() const { return hashed_; }

  // What each piece lacks, in order.
  std::vector<Gap> gaps() const;

  // `offset` is where a gap now begins, or in the first file, whose bytes are then passed over.
  // Only from the first file may data run on into later pieces.
  void write(std::uint64_t offset, std::string_view data);

  // Joins and hashes a little of what has arrived. Returns false if there was nothing to do.
  bool advance();

  bool is_whole() const { return hashed_ == blob_.bytes; }

  // For a whole blob. Returns false, having emptied it, if its hash is not the expected one.
  bool finish();

 private:
  struct Piece {
    std::uint64_t bytes = 0;
    base::Descriptor file;  // open while it is being written
  };

  std::filesystem::path piece_path(std::uint64_t offset) const;
  void join_first_piece();
  void restart();

  std::filesystem::path blobs_;
  Blob blob_;
  std::uint64_t piece_bytes_;
  std::filesystem::path path_;
  base::Descriptor file_;
  std::map<std::uint64_t, Piece> pieces_;  // by offset
  Digest digest_;
  std::uint64_t joined_ = 0;  // the first file's size
  std::uint64_t hashed_ = 0;  // at most joined_
  std::vector<char> buffer_;
};

}  // namespace larder::cli
