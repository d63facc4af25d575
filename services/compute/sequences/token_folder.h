// The tokens of the saved conversations, from which a release with other numerics or another page
// layout computes them again. A file has one conversation, as the request that would do so, and
// takes the place of those of its earlier turns. The oldest go first. One thread uses a folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "services/compute/sequences/page_folder.h"

namespace larder::compute {

class TokenFolder {
 public:
  static constexpr std::size_t kMaxFiles = 1024;

  struct Identity {
    std::uint64_t settings = 0;  // the checkpoint, and each setting that decides a page's bits
    std::uint64_t pages = 0;     // those, the numerics and the layout
  };

  // Lists the folder, if there is one.
  TokenFolder(std::filesystem::path path, Identity identity, std::uint64_t max_bytes);

  // `names` are those of its pages.
  void write(std::span<const PageName> names, const wire::Generate& request);

  // The files of these settings whose pages are of another release, the latest last.
  std::vector<std::filesystem::path> find_outdated() const;

  // Empty if it has gone or is damaged.
  static std::optional<wire::Generate> read(const std::filesystem::path& file, Identity identity);

 private:
  struct File {
    Identity identity;
    base::Digest chain{};
    std::uint64_t bytes = 0;
    std::filesystem::file_time_type time;
  };

  std::filesystem::path path_of(const File& file) const;

  std::filesystem::path path_;
  Identity identity_;
  std::uint64_t max_bytes_;
  std::vector<File> files_;  // the oldest first
};

}  // namespace larder::compute
