#include "shared/base/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "shared/base/error.h"

namespace larder::base {

FileLock FileLock::wait_for(const std::filesystem::path& path) { return *take(path, LOCK_EX); }

std::optional<FileLock> FileLock::try_take(const std::filesystem::path& path) {
  return take(path, LOCK_EX | LOCK_NB);
}

std::optional<FileLock> FileLock::try_take_existing(const std::filesystem::path& path) {
  return take(path, LOCK_EX | LOCK_NB, false);
}

void FileLock::unlock() const { ::flock(file_.get(), LOCK_UN); }

bool FileLock::is_at(const std::filesystem::path& path) const {
  struct stat own{}, found{};
  if (::stat(path.c_str(), &found) != 0) return errno != ENOENT && errno != ENOTDIR;
  return ::fstat(file_.get(), &own) != 0 ||
         (own.st_dev == found.st_dev && own.st_ino == found.st_ino);
}

bool FileLock::is_held(const std::filesystem::path& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && errno == ENOENT) return false;
  if (file && ::flock(file.get(), LOCK_SH | LOCK_NB) == 0) return false;
  if (errno != EWOULDBLOCK) fail_errno("cannot look at the lock {}", path.string());
  return true;
}

std::optional<FileLock> FileLock::take(const std::filesystem::path& path, int operation,
                                       bool creates) {
  while (true) {
    Descriptor file(
        ::open(path.c_str(), O_RDWR | O_CLOEXEC | (creates ? O_CREAT : 0), S_IRUSR | S_IWUSR));
    if (!file && !creates && errno == ENOENT) return std::nullopt;
    if (!file) fail_errno("cannot open {}", path.string());
    if (TEMP_FAILURE_RETRY(::flock(file.get(), operation)) != 0) {
      if (errno == EWOULDBLOCK) return std::nullopt;
      fail_errno("cannot lock {}", path.string());
    }
    // A lock on a file that its last holder removed would exclude nobody.
    struct stat status{};
    if (::fstat(file.get(), &status) != 0) fail_errno("cannot inspect {}", path.string());
    if (status.st_nlink > 0) return FileLock(std::move(file));
  }
}

}  // namespace larder::base
