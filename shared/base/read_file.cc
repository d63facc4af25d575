#include "shared/base/read_file.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <array>

#include "shared/base/error.h"
#include "shared/base/log.h"

namespace larder::base {

std::string read_file(const std::filesystem::path& path, std::uint64_t max_bytes) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_errno("cannot open {}", path.string());
  return read_descriptor(file.get(), path.string(), max_bytes);
}

std::string read_descriptor(int descriptor, const std::string& name, std::uint64_t max_bytes) {
  std::string text;
  std::array<char, 64 * kKiB> buffer{};
  while (const ssize_t got = TEMP_FAILURE_RETRY(::read(descriptor, buffer.data(), buffer.size()))) {
    if (got < 0) fail_errno("cannot read {}", name);
    text.append(buffer.data(), got);
    if (text.size() > max_bytes) {
      fail("{} is larger than the limit of {}", name, format_bytes(max_bytes));
    }
  }
  return text;
}

void read_at(const Descriptor& file, const std::filesystem::path& path, std::uint64_t offset,
             std::span<char> into) {
  while (!into.empty()) {
    const ssize_t got = TEMP_FAILURE_RETRY(::pread(file.get(), into.data(), into.size(), offset));
    if (got < 0) fail_errno("cannot read {}", path.string());
    if (got == 0) fail("{}: the file shrank while it was being read", path.string());
    into = into.subspan(got);
    offset += got;
  }
}

void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) fail_errno("cannot read the descriptor limit");
  limit.rlim_cur = limit.rlim_max;
  if (::setrlimit(RLIMIT_NOFILE, &limit) != 0) {
    log_warning("cannot raise the descriptor limit to {}", limit.rlim_max);
  }
}

}  // namespace larder::base
