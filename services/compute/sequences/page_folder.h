// The folder of saved pages and states, kept within a size. A file's modification time says when it
// was last used, and the oldest go first. The archive's saving thread owns it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "shared/base/digest.h"
#include "shared/store/state_file.h"
#include "shared/wire/messages.h"

namespace larder::compute {

// Names a full page by the state's identity, a salt and every token up to its end. The chain is
// cryptographic, so that no prompt can be made to take another's pages.
struct PageName {
  // The name of the page after this one. With the salt as its chain, it stands before the first.
  PageName then(std::span<const wire::TokenId> tokens) const;

  // Of the state that follows this page.
  PageName snapshot() const { return then({}); }

  std::string file_name() const;
  std::uint64_t hash() const;

  auto operator<=>(const PageName&) const = default;

  std::uint64_t identity = 0;
  base::Digest chain{};
};

class PageFolder {
 public:
  // Bounds the index's memory: four million tokens.
  static constexpr std::size_t kMaxFiles = 250'000;

  static constexpr const char* kTokenFolder = "tokens";  // which lies in it

  // Deletes the pages that were saved or used since that Unix time.
  static void forget_since(const std::filesystem::path& path, std::int64_t time_s);

  // Lists the folder, and logs what in it is not of these identities.
  PageFolder(std::filesystem::path path, std::span<const std::uint64_t> identities,
             std::uint64_t max_bytes);

  // False if there is no such file.
  bool touch(const PageName& name, std::int64_t time_ns);

  // False if only files that were used since `time_ns` could make room.
  bool make_room(std::uint64_t payload_bytes, std::int64_t time_ns);

  void write(const PageName& name, store::StateKind kind, std::span<const std::byte> page,
             std::int64_t time_ns);

 private:
  struct File {
    std::int64_t time_ns = 0;
    std::uint64_t bytes = 0;
  };

  void note(const PageName& name, File file);
  void forget(const PageName& name);
  void remove_oldest();

  std::filesystem::path path_;
  std::uint64_t max_bytes_;
  std::uint64_t bytes_ = 0;
  std::map<PageName, File> files_;
  std::set<std::pair<std::int64_t, PageName>> by_time_;
};

}  // namespace larder::compute
