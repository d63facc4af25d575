// A file of a checkpoint, open for reading at any offset.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "shared/base/descriptor.h"
#include "shared/base/error.h"
#include "shared/checkpoint/checkpoint.h"

namespace larder::checkpoint {

class InputFile {
 public:
  // Refuses what cannot hold any format: no regular file, an empty one, a Git LFS pointer.
  explicit InputFile(const std::filesystem::path& path, Fetch fetch = {});

  const File& file() const { return file_; }
  std::uint64_t bytes() const { return file_.bytes; }

  // Exactly that many bytes, or an Error.
  std::string read(std::uint64_t offset, std::uint64_t bytes) const;

  // Throws an Error that starts with the path.
  template <typename... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) const {
    base::fail("{}: {}", file_.path.string(), fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  base::Descriptor descriptor_;
  Fetch fetch_;
  File file_;
};

// A whole file that must hold one JSON object.
base::Json read_json_object(const std::filesystem::path& path);

// True for a broken link too, so that opening it reports the cause.
bool is_present(const std::filesystem::path& path);

}  // namespace larder::checkpoint
