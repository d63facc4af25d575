// An exclusive flock, which the kernel releases when its holder dies. The file is created if it is
// missing. The object owns the descriptor, and the lock lasts until that and every copy of it are
// closed.
#pragma once

#include <filesystem>
#include <optional>

#include "shared/base/descriptor.h"

namespace larder::base {

class FileLock {
 public:
  static FileLock wait_for(const std::filesystem::path& path);
  static std::optional<FileLock> try_take(const std::filesystem::path& path);

  // Empty too if there is no such file, since its holder may have one that was removed.
  static std::optional<FileLock> try_take_existing(const std::filesystem::path& path);

  // By anyone, this process included. It makes no file, but a try_take at that instant fails.
  static bool is_held(const std::filesystem::path& path);

  // False once its file has been removed, or hidden by a mount. It then excludes nobody.
  bool is_at(const std::filesystem::path& path) const;

  // Of a descriptor that its holder has passed on.
  static FileLock inherit(Descriptor file) { return FileLock(std::move(file)); }

  // For every copy of the descriptor at once.
  void unlock() const;

  int descriptor() const { return file_.get(); }

 private:
  explicit FileLock(Descriptor file) : file_(std::move(file)) {}
  static std::optional<FileLock> take(const std::filesystem::path& path, int operation,
                                      bool creates = true);

  Descriptor file_;
};

}  // namespace larder::base
