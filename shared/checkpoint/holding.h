// A model's files as an instance found them at its start, whatever has happened at their paths
// since. One process records them by opening the model: it keeps each shard open, and copies every
// header, document and listing that is read. The services replay that. What was not recorded is
// looked for on the disk. One thread records; any may replay.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "shared/base/descriptor.h"
#include "shared/checkpoint/checkpoint.h"

namespace larder::checkpoint {

class Holding {
 public:
  using Descriptors = std::vector<std::shared_ptr<const base::Descriptor>>;
  using ReadAt = std::function<std::string(std::uint64_t offset, std::uint64_t bytes)>;

  // Starts recording.
  explicit Holding(std::string model);

  // Replays what seal() gave in another process.
  explicit Holding(const Descriptors& sealed);

  // Ends the recording. The result is all that another process needs.
  Descriptors seal();

  // The setting `model` that was recorded.
  const std::string& model() const { return model_; }

  // The answer that `look` first gave to this question about a path.
  std::string recall(std::string_view question, const std::filesystem::path& path,
                     const std::function<std::string()>& look);

  // The file that was first opened at this path. Null if it is unknown, and is not to be recorded.
  const File* find(const std::filesystem::path& path);

  // Of a file that find() gave. `read` supplies the bytes that have no copy.
  std::string read(const File& file, std::uint64_t offset, std::uint64_t bytes, const ReadAt& read);

  // The file as it now is, if it has only been touched: its size and all that was copied are the
  // same. Otherwise as it was.
  File refresh(const File& file) const;

 private:
  struct Piece {
    std::uint64_t place;  // in copies_
    std::uint64_t bytes;
  };

  struct Entry {
    File file;
    std::map<std::uint64_t, Piece> pieces;  // by their offsets in the file; they do not overlap
  };

  std::string model_;
  bool is_recording_;
  std::map<std::string, std::string> answers_;
  std::map<std::string, Entry> entries_;
  std::shared_ptr<const base::Descriptor> copies_;
  std::uint64_t copied_bytes_ = 0;
};

}  // namespace larder::checkpoint
