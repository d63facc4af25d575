#include "shared/checkpoint/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "shared/base/units.h"

namespace larder::checkpoint {

// Without O_NONBLOCK, opening a pipe would wait for a writer. Regular files ignore the flag.
InputFile::InputFile(const std::filesystem::path& path, Fetch fetch)
    : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)),
      fetch_(std::move(fetch)) {
  struct stat status{};
  if (!descriptor_ || ::fstat(descriptor_.get(), &status) != 0) {
    base::fail_errno("cannot open {}", path.string());
  }
  file_ = {.path = path,
           .bytes = static_cast<std::uint64_t>(status.st_size),
           .modified_ns = status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
  if (!S_ISREG(status.st_mode)) fail("not a regular file");
  if (bytes() == 0) fail("the file is empty; download it again");

  constexpr std::string_view kLfs = "version https://git-lfs";
  if (bytes() >= kLfs.size() && read(0, kLfs.size()) == kLfs) {
    fail("this is a Git LFS pointer, not the file itself; run `git lfs pull`");
  }
}

std::string InputFile::read(std::uint64_t offset, std::uint64_t bytes) const {
  if (offset > file_.bytes || bytes > file_.bytes - offset) {
    fail("cut off or damaged: {} bytes are needed at offset {}, but the file has {}", bytes, offset,
         file_.bytes);
  }
  if (fetch_) return fetch_(file_.path, offset, bytes);
  std::string data(bytes, '\0');
  for (std::uint64_t done = 0; done < bytes;) {
    const ssize_t got = ::pread(descriptor_.get(), data.data() + done, bytes - done,
                                static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) base::fail_errno("cannot read {}", file_.path.string());
    if (got == 0) fail("the file shrank while it was being read");
    done += got;
  }
  return data;
}

base::Json read_json_object(const std::filesystem::path& path) {
  constexpr std::uint64_t kMaxBytes = 128 * base::kMiB;
  const InputFile input(path);
  if (input.bytes() > kMaxBytes) {
    input.fail("larger than the limit of {} for JSON", base::format_bytes(kMaxBytes));
  }
  base::Json object = base::parse_json(input.read(0, input.bytes()), path.string());
  if (!object.is_object()) input.fail("not a JSON object");
  return object;
}

bool is_present(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::symlink_status(path, error).type() !=
         std::filesystem::file_type::not_found;
}

}  // namespace larder::checkpoint
