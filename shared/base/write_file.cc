#include "shared/base/write_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdlib>

#include "shared/base/error.h"

namespace larder::base {

void write_at(const Descriptor& file, const std::filesystem::path& path, std::uint64_t offset,
              std::string_view data) {
  while (!data.empty()) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(::pwrite(file.get(), data.data(), data.size(), offset));
    if (written < 0) fail_errno("cannot write {}", path.string());
    data.remove_prefix(written);
    offset += written;
  }
}

void replace_file(const std::filesystem::path& path, std::string_view data, Readers readers) {
  const std::filesystem::path target =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path));
  std::string name = target.string() + ".XXXXXX";
  const Descriptor file(::mkostemp(name.data(), O_CLOEXEC));
  if (!file) fail_errno("cannot write {}", path.string());
  try {
    write_at(file, path, 0, data);
    if (readers == Readers::kAll) ::fchmod(file.get(), 0644);
    if (::fsync(file.get()) != 0 || ::rename(name.c_str(), target.c_str()) != 0)
      fail_errno("cannot write {}", path.string());
  } catch (const Error&) {
    ::unlink(name.c_str());
    throw;
  }
  const Descriptor folder(::open(target.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  ::fsync(folder.get());
}

}  // namespace larder::base
